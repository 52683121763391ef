"""Label's view of a workspace: an image is a breast, and a label is its class."""

from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json
from monai_mvfusion.integrations.label.pictures import write_picture
from monai_mvfusion.integrations.label.store import read_label
from monai_mvfusion.integrations.label.workspace import Workspace, for_reply

FINAL = DefaultLabelTag.FINAL.value


class BreastDatastore(Datastore):
    """A label has the ID of its breast, and only the tag `final`."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.labels = workspace, workspace.labels

    def name(self) -> str:
        return self.workspace.studies.name

    def description(self) -> str:
        return "Breasts, each with its CC and MLO views"

    def status(self) -> dict[str, Any]:
        completed = len(self.get_labeled_images())
        return {"total": len(self.workspace.breasts), "completed": completed, "label_tags": {FINAL: completed}}

    def json(self) -> dict[str, Any]:
        objects = {
            name: {
                "image": {"ext": ".png", "info": self.get_image_info(name)},
                "labels": {FINAL: {"ext": ".json", "info": self.labels.rows[name]}} if name in self.labels else {},
            }
            for name in self.list_images()
        }
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def datalist(self) -> list[dict[str, Any]]:
        return [self.get_image_info(name) | self.labels.rows[name] for name in self.get_labeled_images()]

    def list_images(self) -> list[str]:
        return list(self.workspace.breasts)

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return [name for name in self.workspace.breasts if name in self.labels]

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return self.workspace.unlabelled()

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        return for_reply(self.workspace.breast(image_id))

    def get_image_uri(self, image_id: str) -> str:
        breast, picture = self.workspace.breast(image_id), self.workspace.pictures / f"{image_id}.png"
        if not picture.exists():
            write_picture(picture, breast)
        return str(picture)

    def get_image(self, image_id: str, params: Any = None) -> bytes:
        return Path(self.get_image_uri(image_id)).read_bytes()

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {FINAL: image_id} if image_id in self.labels else {}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        # Label answers 404 for an empty path.
        return str(self.labels.path(label_id)) if self.get_label_by_image_id(label_id, label_tag) else ""

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> bytes:
        _require_final(label_tag)
        return self.labels.path(label_id).read_bytes()

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        _require_final(label_tag)
        return read_json(self.labels.path(label_id))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        _require_final(label_tag)
        self.labels.save(image_id, self.workspace.breast(image_id), read_label(label_filename, self.labels.task))
        return image_id

    def remove_label(self, label_id: str, label_tag: str) -> None:
        _require_final(label_tag)
        self.labels.remove(label_id)

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        # Label notes when each strategy offered an image. Ours do not depend on that.
        if info.keys() != {"strategy"}:
            self._refuse()

    def get_dataset_archive(self, limit_cases: int | None) -> NoReturn:
        raise InputError(f"This app packs no images. The labels are in {self.labels.table}")

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise InputError("Only labels can be changed here. To change the studies, edit their folder and start again.")

    add_image = remove_image = update_label_info = set_name = set_description = refresh = _refuse


def _require_final(tag: str) -> None:
    if tag != FINAL:
        raise InputError(f"The only label tag is {FINAL!r}, not {tag!r}.")
