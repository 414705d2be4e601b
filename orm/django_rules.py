"""Writes pg-drain.rules.json from a Django project's models. Of the database it reads only the catalog."""
import json
import os
import re
import sys
import traceback
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple
from uuid import UUID

from django.apps import apps
from django.db import DatabaseError, connections, models, router
from django.db.models import signals

Rule = Tuple[str, Any]
DATABASE = os.environ.get("PGDRAIN_DJANGO_DATABASE", "default")
FOREIGN_KEYS = """
    SELECT attname, confdeltype IN ('a', 'r') FROM pg_constraint
    JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum] WHERE contype = 'f' AND conrelid = %s"""


def quoted(name: str) -> str:
    return name if re.fullmatch("[a-z_][a-z0-9_]*", name) else '"' + name.strip('"') + '"'


def column(field: Any) -> str:
    return f"{quoted(field.model._meta.db_table)}.{quoted(field.column)}"


def columns(fields: Sequence[Any]) -> Any:
    return column(fields[0]) if len(fields) == 1 else [column(field) for field in fields]


def read_foreign_keys(model: Any) -> Optional[Dict[str, bool]]:
    """For each column with a foreign key, whether that blocks a delete. None for a view, or an unmanaged model with no table."""
    declared = {field.column: True for field in model._meta.local_fields if getattr(field, "db_constraint", False)}
    connection = connections[DATABASE]
    if connection.vendor != "postgresql":
        return declared if model._meta.managed else {}
    with connection.cursor() as cursor:
        cursor.execute("SELECT oid FROM pg_class WHERE oid = to_regclass(%s) AND relkind IN ('r', 'p')", [quoted(model._meta.db_table)])
        table = cursor.fetchone()
        if not table:
            return declared if model._meta.managed else None
        cursor.execute(FOREIGN_KEYS, table)
        return dict(cursor.fetchall())


def action_of(field: Any, name: Any) -> Optional[Rule]:
    """The rule for an on_delete that keeps the row. None if only Python can work it out: a callable is never called."""
    on_delete = field.remote_field.on_delete
    if on_delete in (models.PROTECT, models.RESTRICT):
        return "protect", name
    if on_delete is models.SET_NULL:
        value = None
    elif on_delete is models.SET_DEFAULT:
        value = field.default
    elif hasattr(on_delete, "deconstruct") and on_delete.deconstruct()[0] == "django.db.models.SET":
        value = on_delete.deconstruct()[1][0]
    else:
        return None
    if isinstance(value, models.Model):
        value = getattr(value, field.target_field.attname)
    if value is None:
        return ("detach", name) if field.null else ("protect", name)
    return ("detach", {"from": name, "value": str(value)}) if isinstance(value, (int, str, UUID)) else None


def reference_rules(field: Any, foreign_keys: Dict[str, bool]) -> Iterator[Rule]:
    on_delete, targets = field.remote_field.on_delete, field.foreign_related_fields
    name, blocks = columns(field.local_related_fields), foreign_keys.get(field.column)
    # From Django 6.1, DB_CASCADE and its like leave the work to the server.
    if on_delete is models.DO_NOTHING or type(on_delete).__name__ == "DatabaseOnDelete":
        if field.concrete and blocks is not False and (on_delete is models.DO_NOTHING or blocks is None):
            yield "ignore", name
    elif not field.concrete and (type(field) is not models.ForeignObject or set(targets) != set(primary_key(field.related_model))):
        yield "untranslated", f"{field}: a relation that does not point at a primary key. Its rows stay"
    elif on_delete is models.RESTRICT and blocks:
        # The foreign key itself does what RESTRICT does: it lets a row go that goes anyway.
        yield "ignore", name
    else:
        if blocks is None:
            yield "links", {"from": name, "to": columns(targets)}
        if on_delete is not models.CASCADE:
            action = action_of(field, name)
            yield action or ("protect", name)
            if not action:
                yield "untranslated", f"{field}: on_delete runs Python, so its rows protect. Name their new parent in detach"
        elif blocks is not None:
            yield "follow", name


def primary_key(model: Any) -> List[Any]:
    return list(getattr(model._meta, "pk_fields", [model._meta.pk]))


def generic_rules(model: Any, relation: Any) -> Iterator[Rule]:
    content_type = relation.related_model._meta.get_field(relation.content_type_field_name)
    object_id = relation.related_model._meta.get_field(relation.object_id_field_name)
    if content_type.model is not object_id.model:
        yield "untranslated", f"{model._meta.label}.{relation.name}: a generic relation over two tables. Its rows stay"
        return
    # A content type's id differs from one database to the next.
    meta = (model._meta.concrete_model if relation.for_concrete_model else model)._meta
    content_types = quoted(content_type.related_model._meta.db_table)
    lookup = f"SELECT id FROM {content_types} WHERE app_label = '{meta.app_label}' AND model = '{meta.model_name}'"
    yield "links", {"from": column(object_id), "to": column(model._meta.pk), "where": f"{quoted(content_type.column)} = ({lookup})"}


def receivers(signal: Any, sender: Any) -> List[str]:
    found = signal._live_receivers(sender)
    # From Django 5.0 it gives two lists: the synchronous and the asynchronous.
    functions = [*found[0], *found[1]] if isinstance(found, tuple) else found
    return [f"{each.__module__}.{getattr(each, '__qualname__', type(each).__name__)}" for each in functions]


def python_code(model: Any) -> Iterator[str]:
    """What Django runs for a deleted row, and pg-drain does not."""
    for name in ("pre_delete", "post_delete"):
        signal = getattr(signals, name)
        own = [each for each in receivers(signal, model) if each not in receivers(signal, models.Model)]
        yield from (f"a {name} signal ({each})" for each in own)
    if model.delete is not models.Model.delete or model._default_manager._queryset_class.delete is not models.QuerySet.delete:
        yield "its own delete()"
    if model._meta.base_manager_name:
        yield "a base manager, which may hide rows from a cascade"
    yield from (f"the files of {each.name} stay in storage" for each in model._meta.local_fields if isinstance(each, models.FileField))


def model_rules(model: Any, tables: Dict[Any, Dict[str, bool]]) -> Iterator[Rule]:
    meta = model._meta
    yield from (("untranslated", f"{meta.label}: {code}") for code in python_code(model))
    for field in meta.private_fields:
        if hasattr(field, "bulk_related_objects") and field.related_model._meta.concrete_model in tables:
            yield from generic_rules(model, field)
    if meta.proxy:
        return
    for field in meta.local_fields:
        if field.is_relation and field.related_model._meta.concrete_model in tables:
            yield from reference_rules(field, tables[model])
    # With multi-table inheritance, a child's row takes its parent's with it.
    for pointer in meta.parents.values():
        if pointer:
            yield "links", {"from": column(pointer.target_field), "to": column(pointer)}
    # Django leaves the rows of a generic key that no GenericRelation names. The admin's log has such a key.
    keys = [field.fk_field for field in meta.private_fields if hasattr(field, "fk_field")]
    for key in ["object_id"] if meta.label == "admin.LogEntry" else keys:
        yield "ignore", column(meta.get_field(key))


def all_rules() -> Iterator[Rule]:
    everything = apps.get_models(include_auto_created=True)
    here = [model for model in everything if router.db_for_write(model) == DATABASE]
    yield from (("untranslated", f"{model._meta.label}: in another database") for model in everything if model not in here)
    found = {model: read_foreign_keys(model) for model in here if not model._meta.proxy}
    tables = {model: keys for model, keys in found.items() if keys is not None}
    for model in here:
        if model._meta.concrete_model in tables:
            yield from model_rules(model, tables)
    for name in ("pre_delete", "post_delete"):
        yield from (("untranslated", f"Every model: a {name} signal ({each})") for each in receivers(getattr(signals, name), models.Model))


def main() -> None:
    if DATABASE not in connections.databases:
        sys.exit(f"PGDRAIN_DJANGO_DATABASE is {DATABASE}, which is not in DATABASES. Choose one of: {', '.join(connections.databases)}")
    rules: Dict[str, List[Any]] = {name: [] for name in ("follow", "links", "detach", "protect", "ignore", "untranslated")}
    for setting, entry in sorted(all_rules(), key=json.dumps):
        if entry not in rules[setting]:
            rules[setting].append(entry)
    with open("pg-drain.rules.json", "w", encoding="utf-8") as file:
        file.write(json.dumps(rules, indent=2) + "\n")
    print("Wrote pg-drain.rules.json.", *(f"Not translated: {line}" for line in rules["untranslated"]), sep="\n")


try:
    main()
except DatabaseError as error:
    sys.exit(f"Cannot read the foreign keys of database {DATABASE}: {error}")
except Exception:
    # An interactive shell would print it and still end with 0.
    sys.exit(traceback.format_exc())
