module localdecider

go 1.22
