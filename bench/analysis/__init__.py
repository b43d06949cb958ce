"""What the experts of a mixture do, from stored outputs: it joins the methods' formulas with the results."""
