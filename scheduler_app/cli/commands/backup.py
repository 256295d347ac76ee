from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from scheduler_app.cli.commands.common import ServerDirectory

_BACKUPS = "Backups"
app, strays_app = Typer(), Typer()
app.add_typer(strays_app, name="strays", rich_help_panel=_BACKUPS)


@app.command(rich_help_panel=_BACKUPS)
def backup(file: Annotated[Path, Argument(help="Where to write it.")], data_dir: ServerDirectory = None) -> None:
    """Copy the cluster's state and keys to a file, while it runs. Uses CORRAL_DATABASE_URL if that is set."""
    from scheduler_app.server import backup
    from scheduler_app.server.home import Home

    print(backup.backup(Home.at(data_dir), file))


@app.command(rich_help_panel=_BACKUPS)
def restore(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="What 'backup' wrote.")],
    data_dir: ServerDirectory = None,
    force: Annotated[bool, Option("--force", help="Set aside the cluster that is there.")] = False,
    extract_key: Annotated[
        Path | None, Option(metavar="KEY_FILE", help="Only write the backup's secret key to this new file.")
    ] = None,
) -> None:
    """Put a backup in place, with the server stopped. Uses CORRAL_DATABASE_URL if that is set."""
    from scheduler_app.server import backup
    from scheduler_app.server.home import Home

    print(
        backup.extract_key(file, extract_key) if extract_key else backup.restore(Home.at(data_dir), file, force=force)
    )


@strays_app.callback(invoke_without_command=True)
def strays(context: Context) -> None:
    """List, or stop, the allocations that run but that a restored backup does not know."""
    if context.invoked_subcommand is None:
        from scheduler_app.cli import client, strays

        strays.show(client.connect())


@strays_app.command()
def stop(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Their IDs, or the start of each.")] = None,
    every: Annotated[bool, Option("--all", help="Every stray that is listed.")] = False,
) -> None:
    """Stop strays. Nothing replaces them."""
    from scheduler_app.cli import client, strays

    strays.stop(client.connect(), ids or [], every=every)
