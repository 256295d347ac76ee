import django.db.models.deletion
from django.db import migrations, models

import scheduler_app.models.base


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler_app", "0004_pinned_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="lost_indexes",
            field=models.JSONField(default=list, help_text="For each restore, its backup's index and its own."),
        ),
        migrations.CreateModel(
            name="Stray",
            fields=[
                ("create_index", models.BigIntegerField(editable=False)),
                ("modify_index", models.BigIntegerField(editable=False)),
                ("create_time", models.BigIntegerField(editable=False)),
                ("modify_time", models.BigIntegerField(editable=False)),
                ("id", scheduler_app.models.base.KeyField(primary_key=True, serialize=False)),
                ("namespace", scheduler_app.models.base.KeyField()),
                ("job_slug", models.TextField(verbose_name="job ID")),
                ("group", models.TextField()),
                ("index", models.IntegerField()),
                ("cpu", models.IntegerField(verbose_name="CPU (MHz)")),
                ("memory_mb", models.IntegerField(verbose_name="memory (MB)")),
                ("disk_mb", models.IntegerField(verbose_name="disk (MB)")),
                (
                    "pinned",
                    models.JSONField(help_text="The rest of its grant, such as ports, if there is any.", null=True),
                ),
                (
                    "stopping",
                    models.BooleanField(default=False, help_text="An operator has stopped it, and it has yet to exit."),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="strays", to="scheduler_app.node"
                    ),
                ),
            ],
            options={
                "verbose_name": "stray allocation",
            },
        ),
    ]
