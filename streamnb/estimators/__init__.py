"""The classes that users hold: River classifiers, with no maths of their own."""
