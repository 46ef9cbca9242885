"""Step 2: find the smooth field that shades the image, if there is one."""
