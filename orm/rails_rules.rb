# frozen_string_literal: true

# Writes pg-drain.rules.json from a Rails application's models. Of the database it reads only the catalog.

require "json"

# Turns Active Record's associations into pg-drain's rules.
class PgDrainRules
  # The rows of `table` whose `columns` point at `keys` of `parent`. `action` is :delete, :nullify or :restrict.
  Reference = Struct.new(:label, :action, :table, :columns, :parent, :keys, :conditions, :type_column, keyword_init: true)
  Untranslatable = Class.new(StandardError)

  ACTIONS = { nullify: :nullify, restrict_with_exception: :restrict, restrict_with_error: :restrict }.freeze
  ACTIVE_RECORD = File.dirname(ActiveRecord::Base.method(:table_name).source_location.first)

  def initialize
    @rules = %w[follow links detach protect untranslated].to_h { |setting| [setting, []] }
    @connection = ActiveRecord::Base.connection
    models = ActiveRecord::Base.descendants.reject { |model| model.abstract_class? || model.name.nil? || model.name.include?("HABTM_") }
    here, elsewhere = models.partition { |model| model.connection_specification_name == ActiveRecord::Base.connection_specification_name }
    elsewhere.each { |model| note(model.name, "in another database") }
    @models = here.select { |model| @connection.table_exists?(model.table_name) }
  end

  def to_h
    # With single-table inheritance several classes share a table, and each may have associations of its own.
    references = @models.group_by { |model| [model.base_class, model.table_name] }.values.flat_map { |family| references_to(family) }
    references.group_by { |reference| [reference.table, reference.columns] }.each_value { |shared| add_rules(shared) }
    @models.each { |model| note_ruby_code(model) }
    note_undecided(references)
    @rules.transform_values { |entries| entries.uniq.sort_by(&:to_json) }
  end

  private

  def references_to(family)
    family.flat_map(&:reflect_on_all_associations).uniq.filter_map do |association|
      next unless association.options[:dependent] || association.macro == :has_and_belongs_to_many

      owners = family.select { |model| model.reflect_on_association(association.name).equal?(association) }
      label = "#{association.active_record.name}.#{association.name}"
      reference = association.belongs_to? ? upward(association, owners.first) : downward(association, owners.first)
      reference.conditions << owned_by(owners, reference) if owners.size < family.size
      reference.tap { reference.label = label }
    rescue Untranslatable, NameError, ArgumentError, ActiveRecord::ActiveRecordError => e
      note(label, "#{e.message.lines.first.strip}. Its rows stay")
    end
  end

  def downward(association, owner)
    action = ACTIONS.fetch(association.options[:dependent], :delete)
    association = join_rows(association, action) if association.through_reflection?
    # An abstract class has no key of its own.
    keys = association.active_record.table_name ? association.active_record_primary_key : association.options[:primary_key]
    joins = association.macro == :has_and_belongs_to_many
    reference = Reference.new(action: action, table: joins ? association.join_table : table_of(association.klass), parent: owner.table_name,
                              columns: strings(association.foreign_key), keys: strings(keys || owner.primary_key), conditions: [])
    reference.type_column = association.type if association.options[:as]
    reference.conditions << "#{name(association.type)} = #{@connection.quote(owner.polymorphic_name)}" if reference.type_column
    reference.conditions.concat(scope_conditions(association, action)) unless joins
    checked(reference)
  end

  # On a has_many :through, dependent: acts on the join model's rows. In doubt, a restriction covers them all.
  def join_rows(association, action)
    join = association.through_reflection
    is_direct = association.collection? && !join.through_reflection? && !join.belongs_to?
    is_narrowed = association.nested? || association.scope || association.options[:source_type] || association.klass.all.where_clause.any?
    return join if is_direct && (action == :restrict || (action == :delete && !is_narrowed))

    raise Untranslatable, "dependent: on this kind of :through association"
  end

  # A belongs_to with dependent: takes the row that it points at.
  def upward(association, owner)
    raise Untranslatable, "dependent: on a polymorphic belongs_to" if association.polymorphic?
    raise Untranslatable, "dependent: on a belongs_to whose own rows can go without callbacks" if goes_silently?(owner.table_name)

    checked(Reference.new(action: :delete, table: table_of(association.klass), columns: strings(association.association_primary_key),
                          parent: owner.table_name, keys: strings(association.foreign_key),
                          conditions: scope_conditions(association, :delete)))
  end

  def goes_silently?(table)
    @deleted_tables ||= @models.flat_map(&:reflect_on_all_associations).filter_map do |association|
      (association.through_reflection || association).table_name if %i[delete delete_all].include?(association.options[:dependent])
    rescue NameError, ArgumentError
      nil
    end
    @deleted_tables.include?(table) || @connection.foreign_keys(table).any? { |key| key.on_delete == :cascade }
  end

  def table_of(model)
    @models.include?(model) ? model.table_name : raise(Untranslatable, "#{model.name} has no table in this database")
  end

  # Rows that point at a value which two rows share would go with either.
  def checked(reference)
    missing = reference.columns - @connection.columns(reference.table).map(&:name)
    raise Untranslatable, "#{reference.table} has no column #{missing.first}" if missing.any?

    indexes = @connection.indexes(reference.parent).select { |index| index.unique && !index.where }.map(&:columns)
    unique_keys = [*indexes.grep(Array), @connection.primary_keys(reference.parent)].reject(&:empty?)
    return reference if unique_keys.any? { |key| (key - reference.keys).empty? }

    raise Untranslatable, "#{reference.parent} has no unique index on #{reference.keys.join(', ')}"
  end

  # The association's scope, its class's default scope and its type as SQL. In doubt, a restriction covers every row.
  def scope_conditions(association, action)
    raise Untranslatable, "a scope that takes the record" if association.scope&.arity&.nonzero?

    rows = association.scope ? association.scope_for(association.klass.all) : association.klass.all
    raise Untranslatable, "has_one picks one row of several" if association.has_one? && association.scope && rows.order_values.any?

    where_of(rows.except(:select, :order, :distinct, :preload, :includes, :lock), association.klass)
  rescue StandardError => e
    action == :restrict ? [] : raise(Untranslatable, e.message)
  end

  def where_of(rows, model)
    select, where = rows.to_sql.split(" WHERE ", 2)
    is_plain = select == "SELECT #{model.quoted_table_name}.* FROM #{model.quoted_table_name}"
    is_plain &&= !rows.limit_value && !rows.offset_value && rows.group_values.empty? && rows.references_values.all?(model.table_name)
    raise Untranslatable, "a scope that joins, groups or limits" unless is_plain
    raise Untranslatable, "a scope that holds a time" if where&.match?(/'\d{4}-\d\d-\d\d/)

    where ? ["(#{where.gsub("#{model.quoted_table_name}.", "#{bare(model.table_name)}.")})"] : []
  end

  # A polymorphic column may hold a key as text.
  def owned_by(owners, reference)
    texts = @connection.columns(reference.table).select { |column| %i[string text].include?(column.type) }.map(&:name)
    tests = reference.keys.zip(reference.columns).map do |key, own|
      "pgdrain_parent.#{name(key)}#{'::text' if texts.include?(own)} = #{bare(reference.table)}.#{name(own)}"
    end
    types = owners.map { |model| @connection.quote(model.sti_name) }.sort.join(", ")
    tests << "pgdrain_parent.#{name(owners.first.inheritance_column)} IN (#{types})"
    "EXISTS (SELECT FROM #{name(reference.parent)} pgdrain_parent WHERE #{tests.join(' AND ')})"
  end

  # A column has one action, also where its rows point at several tables or are picked by several scopes.
  def add_rules(references)
    action = %i[delete restrict nullify].find { |each| references.any? { |reference| reference.action == each } }
    same, others = references.partition { |reference| reference.action == action }
    same.each { |reference| add_rule(reference, same) }
    others.each do |reference|
      next hold_rows(reference) if reference.action == :restrict

      note(reference.label, "nullifies a column that has another rule too. Its rows stay as they are")
    end
  end

  def add_rule(reference, same)
    from = members(reference.table, reference.columns)
    is_whole = reference.conditions.empty?
    return if !is_whole && same.any? { |other| other.conditions.empty? && other.parent == reference.parent }

    link = { from: from, to: members(reference.parent, reference.keys), where: reference.conditions.join(" AND ").presence }.compact
    if !is_whole || !foreign_key?(reference) then @rules["links"] << link
    elsif reference.action == :delete then @rules["follow"] << from
    end
    @rules["protect"] << from if reference.action == :restrict
    add_detach(reference, from) if reference.action == :nullify
  end

  # Rails fails on a column that is NOT NULL.
  def add_detach(reference, from)
    nullable = @connection.columns(reference.table).select(&:null).map(&:name)
    return @rules["protect"] << from if (reference.columns & nullable).empty?

    @rules["detach"] << (nullable.include?(reference.type_column) ? { from: from, set: { reference.type_column => "NULL" } } : from)
  end

  # The cascade reaches these rows, and they may not go.
  def hold_rows(reference)
    where = reference.conditions.grep_v(/pgdrain_parent/).join(" AND ")
    from = members(reference.table, reference.columns)
    add_rule(reference.dup.tap { |cascade| cascade.action = :delete }, [])
    @rules["protect"] << (where.empty? ? from : { table: name(reference.table), where: where })
  end

  def foreign_key?(reference)
    @connection.foreign_keys(reference.table).any? do |key|
      key.to_table.delete('"').split(".").last == reference.parent.split(".").last && Array(key.column).sort == reference.columns.sort
    end
  end

  def note_ruby_code(model)
    inherited = model.base_class? ? [] : ruby_code(model.superclass)
    own = ruby_code(model) - inherited
    note(model.name, "pg-drain does not run #{own.uniq.join(', ')}") if own.any?
  end

  # What Rails runs for a destroyed record, and pg-drain does not.
  def ruby_code(model)
    callbacks = (model._destroy_callbacks.to_a + model._commit_callbacks.to_a).filter_map do |callback|
      filter = callback.respond_to?(:raw_filter) ? callback.raw_filter : callback.filter
      "#{callback.kind}_#{callback.name} #{filter.is_a?(Symbol) ? filter : '(a block)'}" if own_code?(model, filter)
    end
    bookkeeping = model.reflect_on_all_associations(:belongs_to).flat_map do |association|
      %i[counter_cache touch].select { |option| association.options[option] }.map { |option| "#{option} of #{association.name}" }
    end
    [*callbacks, *bookkeeping, *("its own destroy" if own_code?(model, :destroy))]
  end

  def own_code?(model, filter)
    is_method = filter.is_a?(Symbol) && (model.method_defined?(filter) || model.private_method_defined?(filter))
    code = is_method ? model.instance_method(filter) : filter
    # has_and_belongs_to_many and autosave define their callbacks in Active Record's files.
    !code.try(:source_location)&.first&.start_with?(ACTIVE_RECORD)
  end

  def note_undecided(references)
    @models.each do |model|
      table = model.table_name
      declared = model.reflect_on_all_associations(:belongs_to).map { |association| strings(association.foreign_key) }
      covered = references.select { |reference| reference.table == table }.map(&:columns)
      (declared - covered - @connection.foreign_keys(table).map { |key| strings(key.column) }).each do |columns|
        note(Array(members(table, columns)).join(", "), "no dependent: and no foreign key covers this belongs_to. Its rows stay")
      end
    end
  end

  def note(subject, text)
    @rules["untranslated"] << "#{subject}: #{text}"
    nil
  end

  def strings(names)
    Array(names).map(&:to_s)
  end

  def members(table, columns)
    names = columns.map { |column| "#{name(table)}.#{name(column)}" }
    names.one? ? names.first : names
  end

  def bare(table)
    @connection.quote_column_name(table.split(".").last)
  end

  def name(dotted)
    dotted.to_s.split(".").map { |part| part.match?(/\A[a-z_][a-z\d_]*\z/) ? part : @connection.quote_column_name(part) }.join(".")
  end
end

Rails.application.eager_load! if defined?(Rails.application) && Rails.application
rules = PgDrainRules.new.to_h
File.write("pg-drain.rules.json", "#{JSON.pretty_generate(rules)}\n")
puts "Wrote pg-drain.rules.json.", *rules["untranslated"].map { |line| "Not translated: #{line}" }
