package usertext

import (
	"encoding/json"
	"errors"
	"strings"
)

// YAMLMarks counts the punctuation that can begin a field, a list item or a document. The YAML parser makes
// at most about two nodes for each, so the count bounds its memory before it runs.
func YAMLMarks(text string) (marks int) {
	for i := range len(text) {
		switch text[i] {
		case ',', '[', '{', '?':
			marks++
		case '-', ':':
			// A tab ends these as a space does, and so do the line breaks beyond ASCII.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				marks++
			}
		}
	}
	return marks
}

// ExplainJSON returns an error of encoding/json as it is, unless that is about its limit, which it does not name.
func ExplainJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && strings.Contains(syntax.Error(), "exceeded max depth") {
		return errors.New("the JSON is nested over the limit of 10000 levels")
	}
	return err
}
