"""Single-slice NIfTI, NRRD and MHA files, through MONAI's readers, laid out like the DICOM that they came from."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from monai_mvfusion.extras import install_command
from monai_mvfusion.imaging.grayscale import Grayscale
from monai_mvfusion.imaging.header import Header, Opened, UnusableError, size_refusal

_FORMATS = {".nii": "NIfTI", ".nii.gz": "NIfTI", ".nrrd": "NRRD", ".mha": "MHA"}
# ITK loads its modules on first use, which is not safe from two threads at once.
_LOADING = threading.Lock()


def open_volume(path: Path, file_bytes: int) -> Opened | None:
    name = next((name for suffix, name in _FORMATS.items() if path.name.lower().endswith(suffix)), None)
    if name is None:
        return None
    with _LOADING:
        shape = _nifti_shape(path) if name == "NIfTI" else _itk_shape(path, name)
    plane = [length for length in shape if length > 1]
    columns, rows = (*plane, 1, 1)[:2]
    header = Header(
        path=path,
        format=name,
        rows=rows,
        columns=columns,
        excluded=None if len(plane) == 2 else f"volume or stack of shape {tuple(shape)}, not one 2D image",
        refused=size_refusal(rows, columns, file_bytes),
    )
    return Opened(header, None if header.excluded else partial(_decode, path, name))


def _nifti_shape(path: Path) -> Sequence[int]:
    import nibabel

    return nibabel.load(path).shape  # type: ignore[attr-defined]


def _itk_shape(path: Path, name: str) -> Sequence[int]:
    try:
        import itk
    except ImportError as error:
        raise UnusableError(f"reading {name} needs ITK; install it with: {install_command('itk')}") from error
    reader = (itk.NrrdImageIO if name == "NRRD" else itk.MetaImageIO).New()
    if not reader.CanReadFile(str(path)):
        raise UnusableError(f"not an image: named like {name}, but with no {name} header")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    lengths = [reader.GetDimensions(axis) for axis in range(reader.GetNumberOfDimensions())]
    return [*lengths, reader.GetNumberOfComponents()]


def _decode(path: Path, name: str) -> tuple[np.ndarray, Grayscale]:
    with _LOADING:
        from monai.data import ITKReader, NibabelReader

        reader = NibabelReader(mmap=False) if name == "NIfTI" else ITKReader()
        try:
            image = reader.read(str(path))
        except RuntimeError as error:  # ITK's message names its own source files and, often, the wrong cause
            raise UnusableError(f"damaged or truncated: the {name} pixel data cannot be read") from error
        array, meta = reader.get_data(image)
        array = np.array(array)  # ITK's array is a view of memory that goes with `image`
    axes = [axis for axis, length in enumerate(array.shape) if length > 1]
    across, down = _directions(np.asarray(meta["affine"]), axes)
    return array.squeeze().T[::down, ::across], Grayscale()


def _directions(affine: np.ndarray, axes: list[int]) -> tuple[int, int]:
    """Whether the columns and the rows run as in the DICOM file (1) or backwards (-1), from a RAS affine.

    dcm2niix states no affine for a mammogram. nibabel's default then has the rows reversed, which they are.
    """
    matrix, origin = affine[:-1, :-1], affine[:-1, -1]
    if axes == [0, 1] and list(np.abs(matrix[:, :2]).argmax(axis=0)) == [0, 1]:
        # Converters lay a mammogram, which has no position in space, in the axial plane: columns run to the
        # patient's left and rows to the back. A plain positive scale is the placeholder of an array saved by hand.
        across, down = (-1 if matrix[axis, axis] > 0 else 1 for axis in axes)
        return (1, 1) if across == down == -1 and not origin.any() else (across, down)
    # DICOM's axes are right-handed, so a left-handed affine means that the rows were reversed, as dcm2niix does.
    return 1, -1 if np.linalg.det(matrix) < 0 else 1
