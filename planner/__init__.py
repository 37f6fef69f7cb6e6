"""From a SELECT to factorised SQL. Pure: catalog facts go in and a plan comes out."""
