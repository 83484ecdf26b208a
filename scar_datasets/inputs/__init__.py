"""Read and check what users give: numbers, names, tables, graphs and scans."""
