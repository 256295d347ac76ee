import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import scheduler_app.models.base


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditRecord",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(verbose_name="index")),
                ("create_time", models.BigIntegerField(verbose_name="time")),
                ("actor", models.TextField()),
                ("action", models.TextField()),
                ("target", models.TextField()),
                ("detail", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("index", models.BigIntegerField(default=1)),
                (
                    "table_indexes",
                    models.JSONField(default=dict, help_text="The last commit to touch each kind of object."),
                ),
                (
                    "capacity_index",
                    models.BigIntegerField(default=0, help_text="The last commit that made room somewhere."),
                ),
                (
                    "rebuild_index",
                    models.BigIntegerField(default=0, help_text="Cluster views older than this cannot be patched."),
                ),
                ("queues_due", models.BooleanField(default=False, help_text="Some pool's queue may be able to move.")),
                (
                    "bootstrap_index",
                    models.BigIntegerField(default=0, help_text="The commit that made the first token."),
                ),
                ("counters", models.JSONField(default=dict, help_text="What the scheduler has done, for metrics.")),
                (
                    "listening_at",
                    models.BigIntegerField(default=0, help_text="When a server last stored the heartbeats it had."),
                ),
            ],
            options={
                "verbose_name_plural": "cluster",
            },
        ),
        migrations.CreateModel(
            name="DryRun",
            fields=[
                (
                    "id",
                    scheduler_app.models.base.KeyField(
                        default=scheduler_app.models.base.new_id, primary_key=True, serialize=False
                    ),
                ),
                ("namespace", scheduler_app.models.base.KeyField()),
                ("name", scheduler_app.models.base.KeyField(verbose_name="stack")),
                ("entries", models.JSONField(help_text="One for each resource.")),
                ("deadline", models.BigIntegerField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("namespace", scheduler_app.models.base.KeyField()),
                ("slug", scheduler_app.models.base.KeyField(verbose_name="job ID")),
                ("purged", models.BooleanField(default=False)),
                (
                    "type",
                    models.TextField(
                        choices=[
                            ("service", "service"),
                            ("batch", "batch"),
                            ("system", "system"),
                            ("sysbatch", "sysbatch"),
                        ]
                    ),
                ),
                ("priority", models.IntegerField()),
                ("node_pool", scheduler_app.models.base.KeyField()),
                ("stopped", models.BooleanField(default=False)),
                ("is_template", models.BooleanField(default=False)),
                (
                    "rebalances",
                    models.BooleanField(default=False, help_text="Some group of it has opted in to rebalancing."),
                ),
                ("owned", models.BooleanField(default=False, help_text="A stack has deployed it at some time.")),
                (
                    "queued_groups",
                    models.JSONField(help_text="Those that a queue would hold, and which are preemptible.", null=True),
                ),
                (
                    "run_index",
                    models.BigIntegerField(default=0, help_text="The commit that began its run: its place in a queue."),
                ),
                ("parent_slug", scheduler_app.models.base.KeyField(blank=True, verbose_name="parent job ID")),
                ("idempotency_token", models.TextField(blank=True, help_text="That of the dispatch which made it.")),
                ("next_launch", models.BigIntegerField(help_text="When a periodic job is next due.", null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Namespace",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("name", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                ("description", models.TextField(blank=True)),
                ("meta", models.JSONField(blank=True, default=dict)),
                (
                    "enabled_drivers",
                    models.JSONField(blank=True, default=list, help_text="If empty, every driver but raw_exec."),
                ),
                ("disabled_drivers", models.JSONField(blank=True, default=list)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="NodePool",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("name", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                ("description", models.TextField(blank=True)),
                ("meta", models.JSONField(blank=True, default=dict)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="RebalanceSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("enabled", models.BooleanField()),
                ("interval", models.BigIntegerField()),
                ("last_run", models.BigIntegerField(default=0)),
            ],
            options={
                "verbose_name": "rebalancing",
                "verbose_name_plural": "rebalancing",
            },
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("time", models.BigIntegerField(db_index=True)),
                ("counters", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="SchedulerSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("document", models.TextField()),
            ],
            options={
                "verbose_name": "scheduler configuration",
                "verbose_name_plural": "scheduler configuration",
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                (
                    "id",
                    scheduler_app.models.base.KeyField(
                        default=scheduler_app.models.base.new_id,
                        primary_key=True,
                        serialize=False,
                        verbose_name="accessor ID",
                    ),
                ),
                ("secret_hash", scheduler_app.models.base.KeyField(unique=True)),
                ("name", models.TextField(blank=True)),
                (
                    "type",
                    models.TextField(choices=[("client", "client"), ("management", "management"), ("join", "join")]),
                ),
                (
                    "policies",
                    models.JSONField(
                        blank=True, default=list, help_text="Names. As in Nomad, they need not exist yet."
                    ),
                ),
                (
                    "node_pool",
                    models.TextField(blank=True, help_text="For a join token: the only pool that it may join."),
                ),
                ("expires_at", models.BigIntegerField(blank=True, null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                (
                    "id",
                    scheduler_app.models.base.KeyField(
                        default=scheduler_app.models.base.new_id, primary_key=True, serialize=False
                    ),
                ),
                ("types", models.JSONField(verbose_name="enabled schedulers")),
                (
                    "wanted",
                    models.TextField(choices=[("run", "run"), ("pause", "pause"), ("stop", "stop")], default="run"),
                ),
                ("stage", models.TextField(blank=True, help_text="How far it has got, while it is busy.")),
                ("last_evaluation_id", models.TextField(blank=True, verbose_name="latest evaluation")),
                ("last_claim_time", models.BigIntegerField(default=0)),
                ("errors", models.IntegerField(default=0, help_text="Batches in a row in which something raised.")),
                ("backoff_until", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="WorkerPool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("size", models.IntegerField(verbose_name="number of workers")),
                ("types", models.JSONField(verbose_name="enabled schedulers")),
                (
                    "from_file",
                    models.JSONField(
                        help_text="The config file's size and types, when they were last applied.", null=True
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "worker pool",
            },
        ),
        migrations.CreateModel(
            name="JobVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                ("document", models.TextField(help_text="The canonical job, as JSON.")),
                ("format", models.IntegerField(default=1)),
                ("submitted_by", models.TextField()),
                (
                    "submission",
                    models.JSONField(help_text="The job file and its variables, if the client sent them.", null=True),
                ),
                (
                    "stable",
                    models.BooleanField(default=False, help_text="Its deployment succeeded, so it may be reverted to."),
                ),
                ("tag", models.TextField(blank=True)),
                ("tag_description", models.TextField(blank=True)),
                ("tag_time", models.BigIntegerField(null=True)),
                ("create_index", models.BigIntegerField()),
                ("create_time", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="scheduler_app.job",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="current",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="scheduler_app.jobversion"
            ),
        ),
        migrations.CreateModel(
            name="Deployment",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("id", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("running", "running"),
                            ("paused", "paused"),
                            ("successful", "successful"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ]
                    ),
                ),
                ("description", models.TextField()),
                ("progress", models.JSONField(help_text="By group.")),
                ("deadline", models.BigIntegerField(help_text="When it fails, unless it makes progress.", null=True)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deployments", to="scheduler_app.job"
                    ),
                ),
                (
                    "version",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deployment",
                        to="scheduler_app.jobversion",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Allocation",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("id", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                ("evaluation_id", models.TextField(verbose_name="evaluation")),
                ("group", models.TextField()),
                ("index", models.IntegerField()),
                ("cpu", models.IntegerField(verbose_name="CPU (MHz)")),
                ("memory_mb", models.IntegerField(verbose_name="memory (MB)")),
                ("disk_mb", models.IntegerField(verbose_name="disk (MB)")),
                (
                    "pinned",
                    models.JSONField(help_text="The rest of its grant, such as ports, if there is any.", null=True),
                ),
                ("metrics", models.JSONField(help_text="How the node was chosen.")),
                ("desired_status", models.TextField(choices=[("run", "run"), ("stop", "stop"), ("evict", "evict")])),
                ("desired_description", models.TextField(blank=True)),
                (
                    "client_status",
                    models.TextField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("complete", "complete"),
                            ("failed", "failed"),
                            ("lost", "lost"),
                            ("unknown", "unknown"),
                        ]
                    ),
                ),
                ("client_description", models.TextField(blank=True)),
                ("report_sequence", models.BigIntegerField(default=0)),
                ("ended_at", models.BigIntegerField(null=True)),
                (
                    "holds_slot",
                    models.BooleanField(
                        help_text="Running or not, it is one of its group's count until it is replaced."
                    ),
                ),
                (
                    "move",
                    models.TextField(
                        blank=True,
                        choices=[("", ""), ("drain", "drain"), ("rebalance", "rebalance"), ("given-up", "given-up")],
                    ),
                ),
                ("unknown_since", models.BigIntegerField(null=True)),
                ("skip_shutdown_delay", models.BooleanField()),
                ("canary", models.BooleanField()),
                ("healthy", models.BooleanField(null=True)),
                ("judged_at", models.BigIntegerField(null=True)),
                ("previous_id", models.TextField(blank=True, verbose_name="previous allocation")),
                ("next_id", models.TextField(blank=True, verbose_name="next allocation")),
                ("followup_eval_id", models.TextField(blank=True, verbose_name="follow-up evaluation")),
                ("evicted_ids", models.JSONField(null=True, verbose_name="evicted for it")),
                ("evicted_by_id", models.TextField(blank=True, verbose_name="evicted by")),
                ("evicted_for", models.TextField(blank=True, help_text="What its evictor lacked.")),
                ("reschedules", models.JSONField(help_text="The failures that led to it.", null=True)),
                ("gang", models.JSONField(help_text="What the members of its gang are told.", null=True)),
                (
                    "held",
                    models.BooleanField(help_text="It waits for the rest of its gang, or for its predecessor to exit."),
                ),
                ("prepared", models.BooleanField(help_text="Its node is ready to start it.")),
                ("log_matches", models.JSONField(help_text="The first line that each log policy matched.", null=True)),
                (
                    "verdict",
                    models.TextField(
                        blank=True, help_text="What stands in the way of replacing it, now that it has failed."
                    ),
                ),
                ("given_up", models.BooleanField(help_text="That verdict is final.")),
                ("forced", models.BooleanField(help_text="It is to be replaced now, whatever its policy says.")),
                ("backfilled", models.BooleanField(help_text="It started out of turn, so its queue may evict it.")),
                (
                    "deployment",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="allocations",
                        to="scheduler_app.deployment",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="allocations",
                        to="scheduler_app.job",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="allocations",
                        to="scheduler_app.jobversion",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LoginLink",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("secret_hash", scheduler_app.models.base.KeyField(unique=True)),
                ("expires_at", models.BigIntegerField()),
                ("user", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name="LogTail",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", models.TextField()),
                ("stream", models.TextField()),
                ("size", models.IntegerField()),
                ("data", models.BinaryField()),
                (
                    "allocation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log_tails",
                        to="scheduler_app.allocation",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("id", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                ("secret_hash", models.TextField()),
                (
                    "bound_pool",
                    models.TextField(blank=True, help_text="The only pool that its join token allowed, if any."),
                ),
                ("status", models.TextField(choices=[("ready", "ready"), ("down", "down")])),
                ("status_time", models.BigIntegerField()),
                ("eligible", models.BooleanField(default=True, help_text="It takes new allocations.")),
                ("lane_paused", models.BooleanField(default=False, help_text="No stack starts an attempt on it.")),
                ("draining", models.BooleanField(default=False)),
                ("drain_document", models.TextField(blank=True, help_text="Its latest drain, as JSON.")),
                ("heartbeat_deadline", models.BigIntegerField()),
                (
                    "stamp",
                    models.BigIntegerField(
                        db_index=True, help_text="The last commit to touch the node or its allocations."
                    ),
                ),
                ("name", scheduler_app.models.base.KeyField()),
                ("datacenter", scheduler_app.models.base.KeyField()),
                ("node_pool", scheduler_app.models.base.KeyField()),
                ("cpu", models.IntegerField(verbose_name="usable CPU (MHz)")),
                ("memory_mb", models.IntegerField(verbose_name="usable memory (MB)")),
                ("disk_mb", models.IntegerField(verbose_name="usable disk (MB)")),
                (
                    "document",
                    models.TextField(
                        help_text="What the agent last said about the machine, with the dynamic meta, as JSON."
                    ),
                ),
                ("own_meta", models.JSONField(default=dict, help_text="From the agent's config.")),
                (
                    "dynamic_meta",
                    models.JSONField(default=dict, help_text="Set through the API. Null unsets a key of its own."),
                ),
                (
                    "purged",
                    models.BooleanField(default=False, help_text="It is hidden, unless its agent is heard from again."),
                ),
            ],
            options={
                "indexes": [models.Index(condition=models.Q(("draining", True)), fields=["id"], name="node_draining")],
            },
        ),
        migrations.CreateModel(
            name="Exclusion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("group", models.TextField()),
                ("index", models.IntegerField(help_text="That of the run's allocations, or -1 for all of a gang.")),
                ("policy", models.TextField()),
                ("line", models.TextField()),
                ("allocation_id", models.TextField(verbose_name="allocation")),
                ("create_index", models.BigIntegerField()),
                ("create_time", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="exclusions",
                        to="scheduler_app.job",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="exclusions", to="scheduler_app.node"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="allocation",
            name="node",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.RESTRICT, related_name="allocations", to="scheduler_app.node"
            ),
        ),
        migrations.CreateModel(
            name="NodeEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("message", models.TextField()),
                ("create_index", models.BigIntegerField(db_index=True)),
                ("create_time", models.BigIntegerField(db_index=True)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="scheduler_app.node"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("name", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                ("description", models.TextField(blank=True)),
                ("rules", models.TextField(help_text="In Nomad's ACL policy language.")),
                (
                    "job_namespace",
                    models.TextField(blank=True, help_text="If set, the templates of tasks there get this policy."),
                ),
                ("job_id", models.TextField(blank=True, help_text="Narrows that to one job.", verbose_name="job ID")),
                ("job_group", models.TextField(blank=True, help_text="Narrows that to one group.")),
                ("job_task", models.TextField(blank=True, help_text="Narrows that to one task.")),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True, help_text="Their users get this policy.", related_name="policies", to="auth.group"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "policies",
            },
        ),
        migrations.CreateModel(
            name="QueueEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("group", models.TextField()),
                ("units", models.IntegerField(help_text="Allocations, or 1 for a gang.")),
                ("slots", models.BigIntegerField(help_text="Of one unit, in thousandths of a GPU.")),
                ("excluded", models.JSONField(help_text="The nodes that none of its units may use.")),
                ("create_index", models.BigIntegerField()),
                ("create_time", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="queue_entries",
                        to="scheduler_app.job",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "queue entries",
            },
        ),
        migrations.CreateModel(
            name="ScalingEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("group", models.TextField()),
                ("previous_count", models.IntegerField()),
                ("count", models.IntegerField(null=True)),
                ("message", models.TextField(blank=True)),
                ("error", models.BooleanField(default=False)),
                ("meta", models.JSONField(null=True)),
                ("evaluation_id", models.TextField(blank=True, verbose_name="evaluation")),
                ("create_index", models.BigIntegerField()),
                ("create_time", models.BigIntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="scaling_events",
                        to="scheduler_app.job",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ServiceInstance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", scheduler_app.models.base.KeyField(db_index=True)),
                ("document", models.TextField()),
                ("create_index", models.BigIntegerField()),
                ("modify_index", models.BigIntegerField()),
                (
                    "allocation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="services",
                        to="scheduler_app.allocation",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Stack",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("namespace", scheduler_app.models.base.KeyField()),
                ("name", scheduler_app.models.base.KeyField()),
                ("current", models.IntegerField(help_text="The newest version that has been released.", null=True)),
                ("paused", models.BooleanField(default=False)),
                ("retry_every", models.BigIntegerField(default=0)),
                ("repair_every", models.BigIntegerField(default=0)),
                ("release_at", models.BigIntegerField(help_text="When the newest version releases itself.", null=True)),
                (
                    "unreleased_since",
                    models.BigIntegerField(help_text="The first upload that is waiting for that.", null=True),
                ),
                ("due_at", models.BigIntegerField(help_text="Its next timer or deadline.", null=True)),
                (
                    "seen_index",
                    models.BigIntegerField(default=0, help_text="It has caught up with jobs and nodes to this commit."),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("namespace", "name"), name="stack_key")],
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("outcome", models.TextField(blank=True)),
                ("message", models.TextField(blank=True)),
                ("found", models.TextField(blank=True, help_text="How reality differed from the intent, as JSON.")),
                (
                    "id",
                    scheduler_app.models.base.KeyField(
                        default=scheduler_app.models.base.new_id, primary_key=True, serialize=False
                    ),
                ),
                ("key", scheduler_app.models.base.KeyField(verbose_name="resource")),
                ("node_id", scheduler_app.models.base.KeyField(blank=True, verbose_name="node")),
                ("target", models.TextField(blank=True)),
                ("version", models.IntegerField(null=True)),
                ("action", models.TextField()),
                ("urgency", models.IntegerField()),
                ("order", models.TextField(blank=True, help_text="What its node is sent, as JSON, until it ends.")),
                (
                    "stale",
                    models.BooleanField(default=False, help_text="A release overtook it, so its result sets no state."),
                ),
                ("changed", models.BooleanField(default=False)),
                ("create_index", models.BigIntegerField()),
                ("started_at", models.BigIntegerField(null=True)),
                ("deadline", models.BigIntegerField(null=True)),
                ("ended_at", models.BigIntegerField(null=True)),
                (
                    "dry_run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="scheduler_app.dryrun",
                    ),
                ),
                (
                    "stack",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="scheduler_app.stack",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StackResource",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", scheduler_app.models.base.KeyField()),
                (
                    "kind",
                    models.TextField(
                        choices=[("job", "job"), ("variable", "variable"), ("file", "file"), ("directory", "directory")]
                    ),
                ),
                ("digest", models.TextField()),
                ("document", models.TextField(help_text="Its intent, as JSON.")),
                ("sealed", models.TextField(blank=True)),
                ("target", scheduler_app.models.base.KeyField(db_index=True)),
                ("selector", models.TextField(blank=True)),
                (
                    "requires",
                    models.JSONField(
                        help_text="Once it is removed, those that required it instead, since they go first."
                    ),
                ),
                ("on_change", models.TextField()),
                ("on_remove", models.TextField()),
                ("drift", models.TextField()),
                ("timeout", models.BigIntegerField()),
                ("removed", models.BooleanField(default=False)),
                (
                    "stack",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="resources",
                        to="scheduler_app.stack",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Copy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("outcome", models.TextField(blank=True)),
                ("message", models.TextField(blank=True)),
                ("found", models.TextField(blank=True, help_text="How reality differed from the intent, as JSON.")),
                ("node_id", scheduler_app.models.base.KeyField(blank=True, verbose_name="node")),
                ("urgency", models.IntegerField(help_text="That of its queued attempt, if it has one.", null=True)),
                ("serial", models.BigIntegerField(default=0, help_text="The commit that queued it.")),
                (
                    "ended_at",
                    models.BigIntegerField(help_text="When its last attempt at its present target ended.", null=True),
                ),
                (
                    "changed",
                    models.BooleanField(
                        default=False, help_text="It made a change that its dependents have yet to hear of."
                    ),
                ),
                ("owes_restart", models.BooleanField(default=False)),
                (
                    "watched_since",
                    models.BigIntegerField(help_text="The commit since which it waits on that job.", null=True),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="scheduler_app.job",
                    ),
                ),
                (
                    "resource",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="copies",
                        to="scheduler_app.stackresource",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "copies",
            },
        ),
        migrations.CreateModel(
            name="StackVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                (
                    "document",
                    models.TextField(
                        help_text="The canonical stack, as JSON. The values of its variables are encrypted."
                    ),
                ),
                ("digest", models.TextField()),
                ("size", models.IntegerField(help_text="How many resources it has.")),
                ("uploaded_by", models.TextField()),
                ("create_time", models.BigIntegerField()),
                ("released_by", models.TextField(blank=True)),
                ("release_time", models.BigIntegerField(null=True)),
                (
                    "stack",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="scheduler_app.stack",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TaskRecord",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", models.TextField()),
                ("document", models.TextField()),
                (
                    "allocation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tasks",
                        to="scheduler_app.allocation",
                    ),
                ),
            ],
            options={
                "verbose_name": "task state",
            },
        ),
        migrations.CreateModel(
            name="Variable",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("namespace", scheduler_app.models.base.KeyField()),
                ("path", scheduler_app.models.base.KeyField()),
                ("sealed", models.TextField(editable=False, help_text="Its items, as encrypted JSON.")),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("namespace", "path"), name="variable_key")],
            },
        ),
        migrations.CreateModel(
            name="Evaluation",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                (
                    "id",
                    scheduler_app.models.base.KeyField(
                        default=scheduler_app.models.base.new_id, primary_key=True, serialize=False
                    ),
                ),
                (
                    "type",
                    models.TextField(
                        choices=[
                            ("service", "service"),
                            ("batch", "batch"),
                            ("system", "system"),
                            ("sysbatch", "sysbatch"),
                        ]
                    ),
                ),
                ("priority", models.IntegerField()),
                (
                    "triggered_by",
                    models.TextField(
                        choices=[
                            ("job-register", "job-register"),
                            ("job-deregister", "job-deregister"),
                            ("job-scaling", "job-scaling"),
                            ("periodic-job", "periodic-job"),
                            ("deployment-watcher", "deployment-watcher"),
                            ("node-update", "node-update"),
                            ("node-drain", "node-drain"),
                            ("max-disconnect-timeout", "max-disconnect-timeout"),
                            ("reconnect", "reconnect"),
                            ("rebalance", "rebalance"),
                            ("alloc-stop", "alloc-stop"),
                            ("alloc-failure", "alloc-failure"),
                            ("alloc-reschedule", "alloc-reschedule"),
                            ("queued-allocs", "queued-allocs"),
                            ("max-plan-attempts", "max-plan-attempts"),
                            ("preemption", "preemption"),
                            ("failed-follow-up", "failed-follow-up"),
                        ]
                    ),
                ),
                ("node_id", models.TextField(blank=True, verbose_name="node ID")),
                ("deployment_id", models.TextField(blank=True, verbose_name="deployment")),
                ("wait_until", models.BigIntegerField(null=True)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "pending"),
                            ("blocked", "blocked"),
                            ("complete", "complete"),
                            ("failed", "failed"),
                            ("canceled", "canceled"),
                        ],
                        default="pending",
                    ),
                ),
                ("description", models.TextField(blank=True)),
                ("previous_id", models.TextField(blank=True, verbose_name="previous evaluation")),
                ("next_id", models.TextField(blank=True, verbose_name="next evaluation")),
                ("blocked_id", models.TextField(blank=True, verbose_name="blocked evaluation")),
                ("snapshot_index", models.BigIntegerField(default=0)),
                ("changes", models.JSONField(default=dict, help_text="What each group needed.")),
                (
                    "unplaced",
                    models.JSONField(default=dict, help_text="Why, for each group that was not placed in full."),
                ),
                (
                    "queued",
                    models.BooleanField(
                        default=False, help_text="It waits only for a queue, so room does not wake it."
                    ),
                ),
                (
                    "ready_at",
                    models.BigIntegerField(
                        help_text="From when it may be claimed. Empty if asleep or finished.", null=True
                    ),
                ),
                ("deliveries", models.IntegerField(default=0)),
                ("worker_id", scheduler_app.models.base.KeyField(blank=True, verbose_name="worker")),
                ("lease_token", models.TextField(blank=True)),
                ("leased_until", models.BigIntegerField(null=True)),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evaluations",
                        to="scheduler_app.job",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("ready_at__isnull", False)),
                        fields=["-priority", "modify_index", "create_index"],
                        name="eval_queue",
                    ),
                    models.Index(fields=["job", "status"], name="eval_by_job"),
                    models.Index(fields=["create_index", "id"], name="eval_by_age"),
                    models.Index(fields=["modify_time"], name="eval_history"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("leased_until__isnull", False)), fields=("job",), name="one_lease_per_job"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("status", "blocked")), fields=("job",), name="one_blocked_per_job"
                    ),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="jobversion",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="job_version_key"),
        ),
        migrations.AddConstraint(
            model_name="jobversion",
            constraint=models.UniqueConstraint(
                condition=models.Q(("tag", ""), _negated=True), fields=("job", "tag"), name="job_version_tag"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("stopped", False)), fields=["type"], name="job_by_type"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["slug"], name="job_by_slug"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("parent_slug", ""), _negated=True), fields=["parent_slug"], name="job_children"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("next_launch__isnull", False)), fields=["next_launch"], name="job_launches"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("rebalances", True)), fields=["id"], name="job_rebalances"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["modify_index"], name="job_by_change"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("purged", False)), fields=["modify_time"], name="job_history"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("purged", True)), fields=["modify_time"], name="job_purged"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("purged", False)), fields=("namespace", "slug"), name="job_key"
            ),
        ),
        migrations.AddIndex(
            model_name="deployment",
            index=models.Index(
                condition=models.Q(("deadline__isnull", False)), fields=["deadline"], name="deployment_deadlines"
            ),
        ),
        migrations.AddIndex(
            model_name="deployment",
            index=models.Index(fields=["create_index", "id"], name="deployment_by_age"),
        ),
        migrations.AddConstraint(
            model_name="deployment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["running", "paused"])), fields=("job",), name="one_active_deployment"
            ),
        ),
        migrations.AddConstraint(
            model_name="logtail",
            constraint=models.UniqueConstraint(fields=("allocation", "task", "stream"), name="log_tail_key"),
        ),
        migrations.AddConstraint(
            model_name="exclusion",
            constraint=models.UniqueConstraint(fields=("job", "group", "index", "node"), name="exclusion_key"),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True), ("held", True)), fields=["job"], name="alloc_held"
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True)),
                fields=["node", "desired_status", "cpu", "memory_mb", "disk_mb"],
                name="alloc_usage",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True)),
                fields=["job", "desired_status"],
                name="alloc_live_by_job",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False), ("holds_slot", True)),
                fields=["job", "version"],
                name="alloc_ended_by_job",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("deployment__isnull", False)),
                fields=["deployment", "group", "healthy", "canary", "desired_status", "ended_at", "unknown_since"],
                name="alloc_deployed",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(fields=["job", "group", "client_status"], name="alloc_summary"),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(fields=["create_index", "id"], name="alloc_by_age"),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="alloc_history"
            ),
        ),
        migrations.AddConstraint(
            model_name="queueentry",
            constraint=models.UniqueConstraint(fields=("job", "group"), name="queue_entry_key"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(condition=models.Q(("ended_at__isnull", True)), fields=["node_id"], name="attempt_open"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["stack", "create_index"], name="attempt_by_age"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="attempt_history"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at__isnull", True), ("started_at__isnull", False)),
                fields=("stack", "key", "node_id"),
                name="one_attempt_per_copy",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("ended_at__isnull", True), ("started_at__isnull", False), models.Q(("node_id", ""), _negated=True)
                ),
                fields=("node_id",),
                name="one_attempt_per_node",
            ),
        ),
        migrations.AddConstraint(
            model_name="stackresource",
            constraint=models.UniqueConstraint(fields=("stack", "key"), name="stack_resource_key"),
        ),
        migrations.AddIndex(
            model_name="copy",
            index=models.Index(condition=models.Q(("urgency__isnull", False)), fields=["node_id"], name="copy_queued"),
        ),
        migrations.AddIndex(
            model_name="copy",
            index=models.Index(
                condition=models.Q(("watched_since__isnull", False)), fields=["job"], name="copy_watched"
            ),
        ),
        migrations.AddConstraint(
            model_name="copy",
            constraint=models.UniqueConstraint(fields=("resource", "node_id"), name="copy_key"),
        ),
        migrations.AddConstraint(
            model_name="stackversion",
            constraint=models.UniqueConstraint(fields=("stack", "number"), name="stack_version_key"),
        ),
        migrations.AddConstraint(
            model_name="taskrecord",
            constraint=models.UniqueConstraint(fields=("allocation", "task"), name="task_record_key"),
        ),
    ]
