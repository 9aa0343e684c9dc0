"""What a new policy would earn, from the log of another.

`Impressions` is the checked log, and a `Policy` is the new policy laid out against it.
`reward_models` predicts the rewards, and `policy_value` has the estimators.
"""
