"""Shots as errands on one queue: a reconstruction is one of them, and a campaign is many."""
