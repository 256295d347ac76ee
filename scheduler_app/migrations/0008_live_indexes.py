from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler_app", "0007_gpu_mix"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="allocation",
            name="alloc_usage",
        ),
        migrations.RemoveIndex(
            model_name="allocation",
            name="alloc_live_by_job",
        ),
        migrations.RemoveIndex(
            model_name="allocation",
            name="alloc_pinned",
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True)),
                fields=["node", "ended_at", "desired_status", "cpu", "memory_mb", "disk_mb"],
                name="alloc_usage",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True), ("pinned__isnull", False)),
                fields=["node", "ended_at", "desired_status"],
                name="alloc_pinned",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True)),
                fields=["job", "ended_at", "desired_status"],
                name="alloc_live_by_job",
            ),
        ),
    ]
