package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// These bound what $references can grow to.
const (
	maxReferences = 200
	maxValueSize  = 1 << 20
)

var reference = regexp.MustCompile(`\\\$|\$\$|\$[A-Za-z_][\w.]*|\$\{[A-Za-z_][\w.]*\}`)

// expansion fills in the $references of one value.
type expansion struct {
	settings *settings
	count    int
	// secret keeps the names of references out of errors: in a password they are a part of it.
	secret bool
	// holdsSecret is set once the value holds text from a secret or from another service's option.
	holdsSecret bool
}

func (x *expansion) expand(group, text string) (string, error) {
	var err error
	size := len(text)
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		if ref == `\$` || ref == "$$" || err != nil {
			return "$"
		}
		var value string
		value, err = x.resolve(group, strings.Trim(ref, "${}"))
		size += len(value)
		if size > maxValueSize {
			err = fmt.Errorf("its $references make it longer than %d MiB", maxValueSize>>20)
		}
		return value
	})
	return text, err
}

func (x *expansion) resolve(group, name string) (string, error) {
	x.count++
	if x.count > maxReferences {
		return "", fmt.Errorf("its $references form a loop, or number more than %d", maxReferences)
	}
	groups, short := []string{group, defaultGroup}, fold(name)
	if g, n, ok := strings.Cut(short, "."); ok {
		groups = []string{g}
		short = n
	}
	for _, g := range groups {
		e := x.settings.inForce(key(g, short))
		if e == nil {
			continue
		}
		if o := x.settings.byKey[key(g, short)]; o == nil || o.secret {
			x.holdsSecret, x.secret = true, true
		}
		return x.expand(g, e.value)
	}
	if x.secret {
		return "", errors.New("a $ in the value names no option; write $$ for a dollar sign")
	}
	return "", fmt.Errorf("$%s names no option; write $$ for a dollar sign, or ${name} before a dot", name)
}
