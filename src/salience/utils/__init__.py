"""Small utilities that know nothing about memories or stores."""
