package usertext

import (
	"encoding/json"
	"errors"
	"strings"
)

// ExplainJSON returns an error of encoding/json as it is, unless that is about its limit, which it does not name.
func ExplainJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && strings.Contains(syntax.Error(), "exceeded max depth") {
		return errors.New("the JSON is nested over the limit of 10000 levels")
	}
	return err
}
