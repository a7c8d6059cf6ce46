"""The default for tables: networks, trees and a linear model, mixed out of fold."""
