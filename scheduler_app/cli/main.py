"""The commands and their flags. Each imports what it needs when it runs, so that all of them start quickly."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from scheduler_app import __version__
from scheduler_app.cli import spelling
from scheduler_app.cli.errors import CliError

app = typer.Typer(
    help="Corral runs services and batch work on a fleet of machines. Begin with 'corral up'.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_JOBS, _CLUSTER = "Jobs", "Cluster"
_LARGEST = 2**31 - 1

workers_app = typer.Typer()
app.add_typer(workers_app, name="workers", rich_help_panel=_CLUSTER)

JobFile = Annotated[Path, Argument(help="A job file in HCL or JSON, or - for standard input.", allow_dash=True)]
JobPrefix = Annotated[str, Argument(help="The job's ID, or the start of it.")]
WholeJobId = Annotated[str, Argument(help="The job's whole ID.")]
WaitForChild = Annotated[bool, Option("--wait", help="Show its output until it ends.")]
Namespace = Annotated[str, Option(envvar=["CORRAL_NAMESPACE", "NOMAD_NAMESPACE"], help="Default: default.")]
Variables = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a variable of the job file.")]
VariableFiles = Annotated[list[Path] | None, Option(metavar="FILE", help="Read variables from an HCL or JSON file.")]
ServerDirectory = Annotated[
    Path | None, Option(help="The server's data. Default: $CORRAL_DATA_DIR, else ~/.local/share/corral.")
]
ConfigFile = Annotated[Path | None, Option(help="An HCL file of settings. Flags win over it.")]
WorkerPrefix = Annotated[str | None, Argument(metavar="[ID]", help="A worker's ID, or the start of it.")]
AllScheduling = Annotated[bool, Option("--all", help="All scheduling, which is also what no ID means.")]


class _Finished(BaseException):
    """Carries a command's exit code past Typer, whose own code 2 means a mistyped command."""

    def __init__(self, code: int) -> None:
        self.code = code


def _print_version(asked: bool) -> None:
    if asked:
        print(f"corral {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command(rich_help_panel=_JOBS)
def run(
    file: JobFile,
    wait: Annotated[
        bool, Option("--wait", help="Show batch work's output until it ends, or wait until a service runs.")
    ] = False,
    var: Variables = None,
    var_file: VariableFiles = None,
    namespace: Namespace = "",
) -> None:
    """Submit a job, or a new version of one.

    Exits with 0 if all was placed, 2 if some must wait, and 1 on an error. With --wait, 0 means that it succeeded.
    """
    from scheduler_app.cli import client, run, source

    job = source.read_job(file, var or [], var_file or [], namespace)
    raise _Finished(run.run(client.connect(job.namespace), job, wait=wait))


@app.command(rich_help_panel=_JOBS)
def plan(file: JobFile, var: Variables = None, var_file: VariableFiles = None, namespace: Namespace = "") -> None:
    """Show what running a job file would change.

    Exits with 0 if no allocation would be created or stopped, 1 if one would, and 255 on an error.
    """
    from scheduler_app.cli import client, plan, source

    job = source.read_job(file, var or [], var_file or [], namespace)
    raise _Finished(plan.plan(client.connect(job.namespace), job))


@app.command(rich_help_panel=_JOBS)
def validate(
    file: JobFile,
    as_json: Annotated[bool, Option("--json", help="Print the job as the API takes it.")] = False,
    var: Variables = None,
    var_file: VariableFiles = None,
) -> None:
    """Check a job file. Needs no server."""
    from scheduler_app.cli import source

    source.validate(source.read_job(file, var or [], var_file or []), as_json=as_json)


@app.command(rich_help_panel=_JOBS)
def status(
    job: Annotated[str | None, Argument(help="The job's ID, or the start of it.")] = None, namespace: Namespace = ""
) -> None:
    """List the jobs, or show one."""
    from scheduler_app.cli import client, status

    if job is None:
        status.list_jobs(client.connect(namespace))
    else:
        status.show_job(client.connect(namespace), job)


@app.command(rich_help_panel=_JOBS)
def why(job: JobPrefix, namespace: Namespace = "") -> None:
    """Say what a job is waiting for."""
    from scheduler_app.cli import client, status

    status.explain(client.connect(namespace), job)


@app.command(rich_help_panel=_JOBS)
def logs(
    job: JobPrefix,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    stderr: Annotated[bool, Option("--stderr", help="Only the tasks' stderr, and on stdout.")] = False,
    task: Annotated[str, Option(help="Only this task.")] = "",
    alloc: Annotated[str, Option(help="Only the allocation whose ID starts so, even a replaced one.")] = "",
    tail: Annotated[int | None, Option(min=0, max=1_000_000, help="Only this many last lines of each log.")] = None,
    namespace: Namespace = "",
) -> None:
    """Print the output of a job's tasks."""
    from scheduler_app.cli import client, logs

    selection = logs.Selection(allocation=alloc, task=task, only_stderr=stderr, tail=tail)
    raise _Finished((logs.follow if follow else logs.show)(client.connect(namespace), job, selection))


@app.command(rich_help_panel=_JOBS)
def stop(
    job: WholeJobId,
    purge: Annotated[bool, Option("--purge", help="Also forget the job and its history.")] = False,
    namespace: Namespace = "",
) -> None:
    """Stop a job and its tasks."""
    from scheduler_app.cli import client, stop

    stop.stop(client.connect(namespace), job, purge=purge)


@app.command(rich_help_panel=_JOBS)
def dispatch(
    job: WholeJobId,
    payload: Annotated[Path | None, Argument(help="A file, or - for standard input.", allow_dash=True)] = None,
    meta: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Set a key that the job permits.")] = None,
    idempotency_token: Annotated[str, Option(help="A second dispatch with this token launches nothing.")] = "",
    wait: WaitForChild = False,
    namespace: Namespace = "",
) -> None:
    """Launch a child of a parameterized job. Exits as 'run' does."""
    from scheduler_app.cli import client, launch

    raise _Finished(launch.dispatch(client.connect(namespace), job, payload, meta or [], idempotency_token, wait=wait))


@app.command(rich_help_panel=_JOBS)
def launch(job: WholeJobId, wait: WaitForChild = False, namespace: Namespace = "") -> None:
    """Launch a periodic job now, whatever its schedule. Exits as 'run' does."""
    from scheduler_app.cli import client, launch

    raise _Finished(launch.force(client.connect(namespace), job, wait=wait))


@app.command(rich_help_panel=_CLUSTER)
def up(
    data_dir: ServerDirectory = None,
    bind: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any free port.")] = 4646,
    config: ConfigFile = None,
    no_agent: Annotated[bool, Option("--no-agent", help="Run no tasks on this machine.")] = False,
    no_bootstrap: Annotated[bool, Option("--no-bootstrap", help="Make no admin user and no first token.")] = False,
    public_url: Annotated[str, Option(help="The URL that people use, if a proxy stands in front.")] = "",
    tls_cert: Annotated[Path | None, Option(exists=True, dir_okay=False, help="Serve HTTPS with it.")] = None,
    tls_key: Annotated[Path | None, Option(exists=True, dir_okay=False, help="The certificate's key.")] = None,
) -> None:
    """Start the server, the scheduler, the dashboard and a node on this machine."""
    from scheduler_app.cli import serve
    from scheduler_app.server.home import Home
    from scheduler_app.server.options import UpOptions

    options = UpOptions(Home.at(data_dir), bind, port, public_url, tls_cert, tls_key, bootstrap=not no_bootstrap)
    serve.up(options, config, with_agent=not no_agent)


@app.command(rich_help_panel=_CLUSTER)
def down(
    data_dir: Annotated[
        Path | None, Option(help="The data of a server, or of a stopped agent. Default: as for 'up'.")
    ] = None,
) -> None:
    """Stop the server and its tasks on this machine, or the tasks that an agent left running."""
    from scheduler_app.server import commands
    from scheduler_app.server.home import Home

    print(commands.down(Home.at(data_dir)))


@app.command(rich_help_panel=_CLUSTER)
def login_link(data_dir: ServerDirectory = None) -> None:
    """Print a link that signs the admin in to the dashboard, once."""
    from scheduler_app.server import commands
    from scheduler_app.server.home import Home

    print(commands.login_link(Home.at(data_dir)))


@app.command(rich_help_panel=_CLUSTER)
def nodes() -> None:
    """List the nodes, and how much of each is booked."""
    from scheduler_app.cli import client, status

    status.list_nodes(client.connect())


@app.command(rich_help_panel=_CLUSTER)
def agent(
    data_dir: Annotated[Path, Option(help="Holds the node's identity, and its tasks' files and logs.")],
    name: Annotated[str | None, Option(help="Default: the host name.")] = None,
    raw_exec: Annotated[bool, Option("--raw-exec", help="Let jobs run any command as this user.")] = False,
    cpu: Annotated[int | None, Option(min=1, max=_LARGEST, metavar="MHZ", help="Default: detected.")] = None,
    memory: Annotated[int | None, Option(min=1, max=_LARGEST, metavar="MB", help="Default: detected.")] = None,
    datacenter: Annotated[str | None, Option(help="Default: dc1.")] = None,
    pool: Annotated[str | None, Option(help="The node pool. Default: default.")] = None,
    meta: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A label that constraints can match.")] = None,
    config: ConfigFile = None,
) -> None:
    """Join this machine to the server at $CORRAL_ADDR as a node."""
    from scheduler_app.cli import serve

    flags: dict[str, Any] = {"name": name, "datacenter": datacenter, "node_pool": pool, "cpu": cpu, "memory_mb": memory}
    serve.agent(data_dir, config, flags | {"raw_exec": raw_exec or None}, meta or [])


@app.command(rich_help_panel=_CLUSTER)
def simulate(
    nodes: Annotated[int, Option(min=1, max=100_000, help="How many.")],
    cpu: Annotated[int, Option(min=1, max=_LARGEST, metavar="MHZ", help="Of each node.")] = 32_000,
    memory: Annotated[int, Option(min=1, max=_LARGEST, metavar="MB", help="Of each node.")] = 65_536,
    racks: Annotated[int, Option(min=0, help="Set meta.rack to r0, r1 ... in turn.")] = 0,
    passive: Annotated[bool, Option("--passive", help="Only register and heartbeat.")] = False,
    pool: Annotated[str, Option(help="Their node pool. One of their own keeps them from real jobs.")] = "default",
) -> None:
    """Join pretend nodes, which take any job of their pool and report success without running it."""
    from scheduler_app.cli import serve

    serve.simulate(pool, nodes=nodes, cpu=cpu, memory_mb=memory, racks=racks, passive=passive)


@workers_app.callback(invoke_without_command=True)
def show_workers(context: typer.Context) -> None:
    """Show the scheduler's workers, or change them."""
    from scheduler_app.cli import client, workers

    if context.invoked_subcommand is None:
        workers.show(client.connect())


@workers_app.command("set")
def set_workers(
    count: Annotated[int | None, Option(metavar="N", help="How many workers.")] = None,
    types: Annotated[str | None, Option(metavar="A,B", help="Any of service, batch, system and sysbatch.")] = None,
) -> None:
    """Resize the pool, or choose the job types that it schedules. What is left out stays."""
    from scheduler_app.cli import client, workers

    workers.reshape(client.connect(), count, types)


@workers_app.command()
def pause(worker: WorkerPrefix = None, everything: AllScheduling = False) -> None:
    """Pause one worker, or all scheduling."""
    from scheduler_app.cli import client, workers

    workers.set_paused(client.connect(), worker, everything=everything, paused=True)


@workers_app.command()
def resume(worker: WorkerPrefix = None, everything: AllScheduling = False) -> None:
    """Resume one worker, or all scheduling."""
    from scheduler_app.cli import client, workers

    workers.set_paused(client.connect(), worker, everything=everything, paused=False)


def main() -> None:
    failure = 255 if sys.argv[1:2] == ["plan"] else 1  # For `plan`, 1 means that there are changes.
    try:
        app(prog_name="corral")
    except _Finished as finished:
        sys.exit(finished.code)
    except SystemExit as stopped:
        if stopped.code == 2:
            for hint in spelling.hints(sys.argv[1:], typer.main.get_command(app)):
                print(hint, file=sys.stderr)
        sys.exit(failure if stopped.code in (1, 2) else stopped.code)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if not _report(error):
            raise
        sys.exit(failure)


def _report(error: Exception) -> bool:
    """Print an ordinary failure. Anything else is a bug, and keeps its traceback."""
    from scheduler_app.agent.config import AgentError
    from scheduler_app.cli.terminal import err
    from scheduler_app.server.home import ServerError
    from scheduler_app.spec.errors import SpecError

    if isinstance(error, CliError | SpecError | ServerError | AgentError):
        err.labelled("Error", "bold red", str(error))
    elif isinstance(error, OSError) and error.strerror:
        err.labelled("Error", "bold red", f"{error.filename}: {error.strerror}." if error.filename else error.strerror)
    else:
        return False
    return True
