.PHONY: test-dicom
test-integrations: test-dicom

# The tests start Orthanc in a network namespace that has only loopback, and stop it again.
test-dicom: install
	test -x /usr/sbin/Orthanc && command -v dciodvfy && command -v ip || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq orthanc dicom3tools iproute2; }
	$(BIN)/pytest -q -m integration tests/reports
