"""Update rules, schedules and loss scaling."""
