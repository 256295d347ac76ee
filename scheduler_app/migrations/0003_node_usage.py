from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("scheduler_app", "0002_starting_state")]

    operations = [
        migrations.AddField("node", "used_cpu", models.IntegerField("used CPU (MHz)", null=True)),
        migrations.AddField("node", "used_memory_mb", models.IntegerField("used memory (MB)", null=True)),
        migrations.AddField("node", "used_time", models.BigIntegerField(null=True)),
    ]
