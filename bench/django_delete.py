"""Deletes project 1 of the three levels with Django's own delete(), and prints what that took as JSON."""

import json
import os
import resource
import time
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection, models

url = urlsplit(os.environ["DATABASE_URL"])
database = {"NAME": url.path[1:], "USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
    INSTALLED_APPS=["__main__"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
)
django.setup()


def model(table, parent=None):
    fields = {"parent": models.ForeignKey(parent, models.CASCADE)} if parent else {}
    return type(table, (models.Model,), {"__module__": "__main__", "Meta": type("Meta", (), {"db_table": table}), **fields})


projects = model("projects")
model("reactions", model("notes", model("issues", projects)))

connection.ensure_connection()
started_at = time.perf_counter()
projects.objects.get(pk=1).delete()
seconds = time.perf_counter() - started_at
print(json.dumps({"seconds": seconds, "peakMegabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
