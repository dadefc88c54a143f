package usertext

import (
	"fmt"
	"strings"
)

// List joins names, and only counts those past the first few.
func List(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	}
	return strings.Join(names, ", ")
}

// Plural is List after a noun.
func Plural(noun string, names []string) string {
	if len(names) > 1 {
		noun += "s"
	}
	return noun + " " + List(names)
}
