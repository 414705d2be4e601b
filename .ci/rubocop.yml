AllCops:
  # The oldest that has filter_map and runs Rails 6.1.
  TargetRubyVersion: 2.7
  NewCops: disable
  SuggestExtensions: false
Layout/LineLength:
  Max: 140
Metrics:
  Enabled: false
Style/StringLiterals:
  EnforcedStyle: double_quotes
