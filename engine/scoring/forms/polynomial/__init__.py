"""The polynomial form, which every table model takes but the trees."""
