"""Vessels, flow rates, pressure and wall shear, from velocity and a lumen."""
