"""What campaign owners define: experiments, their arms and the changes allowed to them."""
