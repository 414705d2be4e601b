import uuid

from django.contrib.auth.models import User
from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.db.models import CASCADE, DO_NOTHING, PROTECT, RESTRICT, SET, SET_DEFAULT, SET_NULL, ForeignKey
from django.db.models.signals import pre_delete

NOBODY = 1


def user(on_delete, **options):
    return ForeignKey(User, on_delete, related_name="+", **options)


def make_ghost():
    return User.objects.create(username="ghost")


class Note(models.Model):
    content_type = ForeignKey(ContentType, CASCADE)
    object_id = models.CharField(max_length=40)
    subject = GenericForeignKey()
    author = user(SET_NULL, null=True)


class Star(models.Model):
    kind = ForeignKey(ContentType, CASCADE)
    target = models.BigIntegerField()
    subject = GenericForeignKey("kind", "target")


class Noted(models.Model):
    notes = GenericRelation(Note)

    class Meta:
        abstract = True


class Tenant(Noted):
    slug = models.SlugField(unique=True)
    logo = models.FileField()


class Label(models.Model):
    tenant = ForeignKey(Tenant, CASCADE, null=True)


class Project(Noted):
    tenant = ForeignKey(Tenant, CASCADE)
    owner = user(SET_DEFAULT, default=NOBODY)
    labels = models.ManyToManyField(Label)
    related = models.ManyToManyField("self")
    members = models.ManyToManyField(User, through="Membership")
    stars = GenericRelation(Star, "target", "kind")


class ArchivedProject(Project):
    class Meta:
        proxy = True

    def delete(self, *arguments, **options):
        return super().delete(*arguments, **options)


class Membership(models.Model):
    project = ForeignKey(Project, CASCADE)
    user = user(CASCADE)


class Task(Noted):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = ForeignKey(ArchivedProject, CASCADE, db_column="Project Id")
    parent = ForeignKey("self", CASCADE, null=True)
    author = user(SET(NOBODY))
    reviewer = user(SET(None), null=True)

    class Meta:
        db_table = "Shop Task"


class Invoice(models.Model):
    tenant = ForeignKey(Tenant, SET_NULL, null=True, to_field="slug")


class Release(models.Model):
    """It goes with its tenant, and stops the delete of its project alone."""

    tenant = ForeignKey(Tenant, CASCADE)
    project = ForeignKey(Project, RESTRICT)


class Hold(models.Model):
    """It stops the delete of its project, even where its tenant would take it."""

    tenant = ForeignKey(Tenant, CASCADE)
    project = ForeignKey(Project, PROTECT)


class Event(models.Model):
    project = ForeignKey(Project, CASCADE, db_constraint=False)
    task = ForeignKey(Task, SET_NULL, null=True, db_constraint=False)
    user = user(DO_NOTHING, db_constraint=False)


class Lien(models.Model):
    tenant = ForeignKey(Tenant, PROTECT, db_constraint=False)


class Asset(models.Model):
    project = ForeignKey(Project, CASCADE)


class Document(Asset):
    author = user(CASCADE)


class Contract(Document):
    label = ForeignKey(Label, CASCADE)


class Picture(Asset):
    pass


class Download(models.Model):
    asset = ForeignKey(Asset, CASCADE)


class Profile(models.Model):
    user = models.OneToOneField(User, CASCADE, primary_key=True)


class Legacy(models.Model):
    """A table with no foreign key, whatever its model says."""

    project = ForeignKey(Project, CASCADE)

    class Meta:
        managed = False


class Summary(models.Model):
    """A view."""

    project = ForeignKey(Project, CASCADE)

    class Meta:
        managed = False


class Metric(models.Model):
    """Its foreign key has been made ON DELETE CASCADE by hand."""

    project = ForeignKey(Project, DO_NOTHING)


class Review(models.Model):
    author = user(SET(make_ghost))


def tidy(**_):
    pass


pre_delete.connect(tidy, Invoice)
