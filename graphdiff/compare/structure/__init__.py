"""What differs between two graphs, node by node and edge by edge."""
