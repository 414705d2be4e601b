# frozen_string_literal: true

require "logger"
require "active_record"

ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))

class ApplicationRecord < ActiveRecord::Base
  self.abstract_class = true
end

class Noted < ApplicationRecord
  self.abstract_class = true
  has_many :notes, as: :subject, dependent: :destroy
end

class Note < ApplicationRecord
  belongs_to :subject, polymorphic: true
  has_many :reactions, dependent: :delete_all
end

class Reaction < ApplicationRecord; end
class Mention < ApplicationRecord; end
class Pin < ApplicationRecord; end
class Invoice < ApplicationRecord; end
class Hold < ApplicationRecord; end
class Token < ApplicationRecord; end
class Address < ApplicationRecord; end
class Log < ApplicationRecord; end

# An account deletes it with no callbacks, so its label stays.
class Setting < ApplicationRecord
  belongs_to :label, dependent: :destroy
end

class Upload < ApplicationRecord
  self.table_name = "Uploads"
end

class Picture < Upload; end
class Contract < Upload; end

class Draft < ApplicationRecord
  default_scope { where(shared: false) }
end

class Membership < ApplicationRecord
  belongs_to :user, class_name: "Principal"
  belongs_to :project
end

class Labelling < ApplicationRecord
  self.table_name = "labels_projects"
  belongs_to :project
end

class Label < ApplicationRecord
  has_many :labellings
  has_many :projects, through: :labellings, dependent: :restrict_with_exception
end

class Account < Noted
  has_many :projects, dependent: :destroy
  has_many :invoices, primary_key: :slug, foreign_key: :account_slug, dependent: :nullify
  has_many :holds, -> { where(lifted: false) }, dependent: :restrict_with_error
  has_many :pins, as: :pinned, dependent: :restrict_with_exception
  has_one :setting, dependent: :delete
  belongs_to :address, dependent: :destroy
end

class Project < Noted
  has_many :tasks, dependent: :destroy
  has_many :drafts, dependent: :destroy
  has_many :pictures, dependent: :destroy
  has_many :memberships
  has_many :users, through: :memberships, dependent: :destroy
  has_many :pins, as: :pinned, dependent: :delete_all
  has_many :mentions, as: :target, dependent: :nullify
  has_and_belongs_to_many :labels
end

class Task < Noted
  has_many :subtasks, class_name: "Task", foreign_key: :parent_id, dependent: :destroy
  belongs_to :reviewer, class_name: "User"
  before_destroy :tidy

  def tidy; end
end

class Principal < Noted
  self.table_name = "users"
  has_many :memberships, foreign_key: :user_id, dependent: :destroy
  has_many :tasks, foreign_key: :author_id, dependent: :nullify
end

class User < Principal
  has_many :tokens, dependent: :delete_all
end

class Admin < User; end
class Team < Principal; end

# Nothing of this can be said in rules.
class Report < ApplicationRecord
  has_many :old_logs, -> { where("at < ?", Time.now - 3600) }, class_name: "Log", dependent: :destroy
  has_many :own_logs, ->(report) { where(at: report.at) }, class_name: "Log", dependent: :destroy
  has_many :some_logs, -> { limit(3) }, class_name: "Log", dependent: :destroy
  has_many :named_logs, class_name: "Log", primary_key: :at, foreign_key: :at, dependent: :destroy
  has_one :last_log, -> { order(at: :desc) }, class_name: "Log", dependent: :destroy
  has_many :missing, dependent: :destroy
  belongs_to :account, counter_cache: true

  def destroy
    update(at: Time.now)
  end
end

# Destroys the row that each line of input names by its table and key.
def serve
  $stdout.sync = true
  models = ApplicationRecord.descendants.reject(&:abstract_class?).map(&:base_class).index_by(&:table_name)
  $stdin.each_line do |line|
    table, key = line.split
    puts models.fetch(table).find(key).destroy ? "deleted" : "refused"
  rescue ActiveRecord::DeleteRestrictionError, ActiveRecord::InvalidForeignKey
    puts "refused"
  end
end
