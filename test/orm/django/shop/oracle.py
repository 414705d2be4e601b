import random
import sys
import uuid

from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.contrib.contenttypes.models import ContentType
from django.db import IntegrityError, connection

from . import models as shop


def fill():
    connection.cursor().execute("""
        CREATE TABLE shop_legacy (id bigserial PRIMARY KEY, project_id bigint NOT NULL);
        CREATE VIEW shop_summary AS SELECT min(id) AS id, project_id FROM shop_legacy WHERE false GROUP BY project_id;
        CREATE RULE nothing AS ON DELETE TO shop_summary DO INSTEAD NOTHING;
        DROP TABLE shop_metric;
        CREATE TABLE shop_metric (id bigserial PRIMARY KEY, project_id bigint REFERENCES shop_project ON DELETE CASCADE)""")
    rng = random.Random(1)
    pick = rng.choice

    def make(model, count, **columns):
        return [model.objects.create(**{name: value() for name, value in columns.items()}) for _ in range(count)]

    def among(rows):
        return lambda: pick(rows)

    def name():
        return str(uuid.UUID(int=rng.getrandbits(128)))

    users = make(User, 12, username=name)
    group = Group.objects.create(name="staff")
    group.user_set.set(users)
    tenants = make(shop.Tenant, 8, slug=name)
    user, tenant = among(users), among(tenants)
    labels = make(shop.Label, 20, tenant=among([None, *tenants]))
    projects = make(shop.Project, 24, tenant=tenant, owner=user)
    project = among(projects)
    tasks = []
    for _ in range(150):
        tasks += make(shop.Task, 1, id=name, project_id=lambda: project().id, parent=among([None] * 150 + tasks), author=user, reviewer=user)
    for each in projects:
        each.labels.set(rng.sample(labels, 3))
        each.related.add(project())
    for model, count, columns in [
        (shop.Membership, 60, {"project": project, "user": user}),
        (shop.Invoice, 40, {"tenant": tenant}),
        (shop.Event, 300, {"project": project, "task": among(tasks), "user": user}),
        (shop.Legacy, 50, {"project": project}),
        (shop.Metric, 50, {"project": project}),
        (shop.Asset, 10, {"project": project}),
        (shop.Picture, 20, {"project": project}),
        (shop.Document, 30, {"project": project, "author": user}),
        (shop.Contract, 30, {"project": project, "author": user, "label": among(labels)}),
        (shop.Note, 300, {"subject": among(tenants * 4 + projects * 2 + tasks + users), "author": user}),
        (shop.Star, 80, {"subject": among(projects + tenants)}),
    ]:
        make(model, count, **columns)
    make(shop.Download, 200, asset=among(list(shop.Asset.objects.order_by("id"))))
    # More than a batch, below a parent and its child.
    for model in (shop.Picture, shop.Contract):
        make(shop.Download, 60, asset=among([model.objects.order_by("id").first()]))
    for each in users:
        shop.Profile.objects.create(user=each)
        LogEntry.objects.create(user=each, content_type=ContentType.objects.get_for_model(shop.Project), object_id="1", action_flag=1)
    shop.Release.objects.create(project=projects[0], tenant=projects[0].tenant)
    others = [each for each in projects if each.tenant != projects[0].tenant]
    shop.Hold.objects.create(project=others[0], tenant=others[0].tenant)
    shop.Lien.objects.create(tenant=next(each for each in tenants if each not in (projects[0].tenant, others[0].tenant)))


def serve():
    """Deletes the row that each line of input names by its table and key."""
    tables = {model._meta.db_table: model for model in apps.get_models() if not model._meta.proxy}
    for line in sys.stdin:
        table, key = line.strip().rsplit(" ", 1)
        try:
            tables[table.strip('"')].objects.get(pk=key).delete()
            print("deleted", flush=True)
        except IntegrityError:
            print("refused", flush=True)
