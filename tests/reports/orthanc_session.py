"""Start an Orthanc, store files in it and print how it filed them. Usage: SCRATCH_FOLDER FILE...

Orthanc listens on every interface, so this runs only in a network namespace that has nothing but loopback.
"""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

PORT = 8042


def ask(route, data=None):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{PORT}/{route}", data, timeout=30) as answer:
        return json.load(answer)


def wait_until_ready():
    for _ in range(300):
        try:
            return ask("system")
        except URLError:
            time.sleep(0.1)
    raise TimeoutError("Orthanc did not start")


def main(folder, *files):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network namespace has more than loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    settings = Path(folder) / "orthanc.json"
    settings.write_text(json.dumps({"HttpPort": PORT, "DicomServerEnabled": False, "StorageDirectory": folder}))
    with subprocess.Popen(["Orthanc", settings], stdout=sys.stderr) as server:
        try:
            wait_until_ready()
            print(json.dumps([ask("instances", Path(file).read_bytes()) for file in files]))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
