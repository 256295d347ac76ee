from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler_app", "0006_shared_settings"),
    ]

    operations = [
        migrations.CreateModel(
            name="GpuMix",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "lesson",
                    models.BigIntegerField(default=0, help_text="How many placements the shapes were learned from."),
                ),
                (
                    "shapes",
                    models.TextField(default="[]", help_text="CPU, memory, devices, share and models, as JSON."),
                ),
                ("recent", models.TextField(default="[]", help_text="Placed since, and not yet learned from.")),
            ],
            options={
                "verbose_name": "GPU mix",
                "verbose_name_plural": "GPU mix",
            },
        ),
    ]
