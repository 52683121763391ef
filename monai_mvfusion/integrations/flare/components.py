"""The two classes that NVFlare loads. They only carry messages between `Federation` and each `Site`."""

from functools import partial
from pathlib import Path

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from monai_mvfusion.errors import InputError
from monai_mvfusion.integrations.flare.protocol import Message
from monai_mvfusion.integrations.flare.server import SERVER_RUN, Federation
from monai_mvfusion.integrations.flare.site import Site
from monai_mvfusion.training import tune_process


class FederationController(Controller):
    def start_controller(self, fl_ctx: FLContext) -> None:
        """All the work is in `control_flow`."""

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """Nothing stays open."""

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        workspace, job_id = fl_ctx.get_workspace(), fl_ctx.get_job_id()
        configs, out = Path(workspace.get_app_config_dir(job_id)), Path(workspace.get_result_root(job_id), SERVER_RUN)
        try:
            Federation(configs, out, partial(self._broadcast, fl_ctx, abort_signal)).run()
        except InputError as error:
            self.system_panic(str(error), fl_ctx)

    def _broadcast(
        self, context: FLContext, abort_signal: Signal, sites: tuple[str, ...], name: str, message: Message
    ) -> dict[str, Message]:
        replies = {}

        def collect(client_task: ClientTask, fl_ctx: FLContext) -> None:
            if client_task.result.get_return_code() == ReturnCode.OK:
                replies[client_task.client.name] = _unpack(client_task.result)
            client_task.result = None  # NVFlare keeps its finished tasks, and would keep their weights

        task = Task(name, _pack(message), result_received_cb=collect)
        self.broadcast_and_wait(task, context, list(sites), min_responses=len(sites), abort_signal=abort_signal)
        return replies


class SiteExecutor(Executor):
    site: Site | None = None

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        if self.site is None:
            workspace = Path(fl_ctx.get_workspace().get_root_dir()).absolute()
            self.site = Site(fl_ctx.get_identity_name(), workspace, job_id=fl_ctx.get_job_id())
            self.site.keep_logs_here()
            tune_process()
        self.site.aborted = lambda: abort_signal.triggered
        reply = self.site.answer(task_name, _unpack(shareable))
        return _pack(reply) if reply else make_reply(ReturnCode.EXECUTION_EXCEPTION)


def _pack(message: Message) -> Shareable:
    # NVFlare's usual kinds, so that a site's own filters can tell weights from counts.
    kind = DataKind.WEIGHTS if message.weights else DataKind.METRICS
    return DXO(kind, message.weights, {"facts": message.facts}).to_shareable()


def _unpack(shareable: Shareable) -> Message:
    content = from_shareable(shareable)
    return Message(content.data, content.meta["facts"])
