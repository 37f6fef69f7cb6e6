"""The forest form, which single trees, random forests and boosted trees take."""
