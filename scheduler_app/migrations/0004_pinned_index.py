from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler_app", "0003_node_usage"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True), ("pinned__isnull", False)),
                fields=["node"],
                name="alloc_pinned",
            ),
        ),
    ]
