"""Reference sets: storage and enrolment."""
