from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler_app", "0005_strays"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="key_check",
            field=models.TextField(default="", help_text="Tells whether a process has the cluster's secret key."),
        ),
        migrations.AddField(
            model_name="cluster",
            name="server_config",
            field=models.TextField(default="", help_text="The settings of the server that started last, as JSON."),
        ),
    ]
