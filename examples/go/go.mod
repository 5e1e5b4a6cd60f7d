module localdecider

go 1.27
