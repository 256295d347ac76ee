"""`corral status`, `why` and `nodes`."""

from collections import Counter

from scheduler_app.cli import evictions, jobs
from scheduler_app.cli.client import Client
from scheduler_app.cli.jobs import Json
from scheduler_app.cli.terminal import ago, out

_COUNTS = ("Queued", "Starting", "Running", "Complete", "Failed", "Lost")
_MOST_ALLOCATIONS_SHOWN = 50


def list_jobs(client: Client) -> None:
    stubs = client.get("jobs")
    if not stubs:
        jobs.check_namespace(client)
        out.line(f'No jobs in the namespace "{client.namespace}". `corral run FILE` submits one.')
        return
    out.table(
        ("ID", "Namespace", "Type", "Status", "Allocations", "Submitted"),
        (
            (job["ID"], job["Namespace"], job["Type"], _status(job), _tally(job), ago(job["SubmitTime"]))
            for job in stubs
        ),
    )


def show_job(client: Client, job_id: str) -> None:
    job = jobs.find_job(client, job_id)
    facts = {
        "ID": job["ID"],
        "Name": job["Name"] if job["Name"] != job["ID"] else "",
        "Namespace": job["Namespace"],
        "Type": f"{job['Type']}, priority {job['Priority']}",
        "Status": _status(job),
        "Version": f"{job['Version']}, submitted {ago(job['SubmitTime'])}",
        "Runs in": f"pool {job['NodePool']}, datacenters {', '.join(job['Datacenters'])}",
        "Dashboard": jobs.link(client, job),
    }
    for name, fact in facts.items():
        if fact:
            out.line(f"{name:<11}{fact}")
    out.line()
    summary = client.get(jobs.job_path(job["ID"], "summary"))["Summary"]
    out.table(("Group", *_COUNTS), ((group, *(counts[key] for key in _COUNTS)) for group, counts in summary.items()))
    _print_allocations(client, client.get(jobs.job_path(job["ID"], "allocations")))
    why = client.get(jobs.job_path(job["ID"], "why"))
    if why["Waiting"]:
        out.line()
        out.line("Why it waits", "bold")
        jobs.print_reasons(why, out)


def explain(client: Client, job_id: str) -> None:
    job = jobs.find_job(client, job_id)
    why = client.get(jobs.job_path(job["ID"], "why"))
    out.line(f'Job "{job["ID"]}" is {"waiting" if why["Waiting"] else "not waiting"}.', "bold")
    jobs.print_reasons(why, out)


def list_nodes(client: Client) -> None:
    nodes = sorted(client.get("nodes", resources=True), key=lambda node: (node["Name"], node["ID"]))
    if not nodes:
        out.line("No nodes have joined. `corral agent --data-dir DIR` starts one.")
        return
    header = ("ID", "Name", "Datacenter", "Pool", "Status", "CPU booked (MHz)", "Memory booked (MB)", "Drivers")
    out.table(header, map(_node_row, nodes))


def _node_row(node: Json) -> list[str]:
    status = "draining" if node["Drain"] else node["SchedulingEligibility"]
    if node["Status"] != "ready" or status == "eligible":
        status = node["Status"]
    booked = [f"{node['Booked'][key]} / {node['Usable'][key]}" for key in ("CPU", "MemoryMB")]
    drivers = ",".join(sorted(node["Drivers"] or ())) or "none"
    return [jobs.short_id(node), node["Name"], node["Datacenter"], node["NodePool"], status, *booked, drivers]


def _print_allocations(client: Client, allocations: list[Json]) -> None:
    if not allocations:
        return
    newest = sorted(jobs.oldest_first(allocations), key=lambda each: -each["CreateIndex"])
    out.line()
    header = ("Allocation", "Name", "Node", "Version", "Status", "Restarts", "Created", "Note")
    out.table(header, (_allocation_row(client, each) for each in newest[:_MOST_ALLOCATIONS_SHOWN]))
    if len(newest) > _MOST_ALLOCATIONS_SHOWN:
        out.line(f"And {len(newest) - _MOST_ALLOCATIONS_SHOWN:,} more, which the dashboard lists.")


def _allocation_row(client: Client, allocation: Json) -> list[object]:
    evicted = evictions.is_evicted(allocation)
    return [
        jobs.short_id(allocation),
        jobs.label(allocation),
        allocation["NodeName"],
        allocation["JobVersion"],
        # Its tasks end as "complete", which would read as a success.
        "evicted" if evicted and not jobs.is_live(allocation) else allocation["ClientStatus"],
        sum(state["Restarts"] for state in (allocation["TaskStates"] or {}).values()),
        ago(allocation["CreateTime"]),
        f"Evicted {evictions.cause(client, allocation)}" if evicted else jobs.trouble(allocation),
    ]


def _status(job: Json) -> str:
    return f"{job['Status']} (stopped)" if job["Stop"] else str(job["Status"])


def _tally(stub: Json) -> str:
    totals: Counter[str] = Counter()
    for counts in stub["JobSummary"]["Summary"].values():
        totals.update(counts)
    return ", ".join(f"{totals[key]:,} {key.lower()}" for key in _COUNTS if totals[key]) or "none"
