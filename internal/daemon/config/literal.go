package config

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// literal is a value in Python's syntax. Python evaluates a handler's arguments as code; here they are only read.
type literal struct {
	kind literalKind
	// text is that of a quoted string, or a dotted identifier.
	text   string
	number int64
	// items are those of a tuple, list or dictionary. In a dictionary each has its key.
	items []literal
	key   string
}

type literalKind int

const (
	absent literalKind = iota
	quoted
	number
	identifier
	sequence
)

// attribute is the last part of an identifier, such as stdout of sys.stdout.
func (v literal) attribute() string { return v.text[strings.LastIndex(v.text, ".")+1:] }

const (
	maxLiteralDepth  = 4
	maxLiteralTokens = 1000
)

var (
	literalToken = regexp.MustCompile(`[ru]?(?:'[^'\n]*'|"[^"\n]*")|#.*|[\w.]+|\S`)
	closers      = map[string]string{"(": ")", "[": "]", "{": "}"}

	errUnclosed = errors.New("a bracket or quote is not closed")
	errCode     = unsupported("it is code; write plain strings, numbers and names")
)

type literalParser struct{ tokens []string }

// parseLiteral never quotes the text in an error.
func parseLiteral(text string) (literal, error) {
	p := &literalParser{}
	for i, token := range literalToken.FindAllString(text, maxLiteralTokens+1) {
		if i == maxLiteralTokens {
			return literal{}, errors.New("it is over the limit of " + strconv.Itoa(maxLiteralTokens) + " words and signs")
		}
		if token == "'" || token == `"` {
			return literal{}, errUnclosed
		}
		if token[0] != '#' {
			p.tokens = append(p.tokens, token)
		}
	}
	v, err := p.value(0)
	if err == nil && len(p.tokens) > 0 {
		return v, errCode
	}
	return v, err
}

// take consumes the next token if it is the one given.
func (p *literalParser) take(token string) bool {
	if len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *literalParser) value(depth int) (literal, error) {
	if len(p.tokens) == 0 {
		return literal{}, errUnclosed
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	switch quote := strings.IndexAny(token, `'"`); {
	case closers[token] != "" && depth < maxLiteralDepth:
		return p.sequence(closers[token], depth+1)
	case quote >= 0 && !strings.Contains(token, `\`):
		return literal{kind: quoted, text: token[quote+1 : len(token)-1]}, nil
	case token == "True":
		return literal{kind: number, number: 1}, nil
	case token == "False":
		return literal{kind: number}, nil
	case token[0] >= '0' && token[0] <= '9':
		return p.product(token, depth)
	case quote < 0 && len(token) > 1 && token[0] < 0x80:
		return literal{kind: identifier, text: token}, nil
	}
	return literal{}, errCode
}

// product reads a number, or a size as people write it: 10 * 1024 * 1024.
func (p *literalParser) product(first string, depth int) (literal, error) {
	n, err := strconv.ParseInt(first, 0, 64)
	if err != nil {
		return literal{}, errCode
	}
	multiplied := p.take("*")
	if !multiplied {
		return literal{kind: number, number: n}, nil
	}
	rest, err := p.value(depth)
	if err != nil || rest.kind != number || n > math.MaxInt64/max(rest.number, 1) {
		return literal{}, errCode
	}
	return literal{kind: number, number: n * rest.number}, nil
}

func (p *literalParser) sequence(closer string, depth int) (literal, error) {
	all := literal{kind: sequence}
	for separated := true; ; separated = p.take(",") {
		closed := p.take(closer)
		if closed {
			return all, nil
		}
		if !separated && len(p.tokens) > 0 {
			return all, errCode
		}
		item, err := p.item(depth)
		if err != nil {
			return all, err
		}
		all.items = append(all.items, item)
	}
}

// item reads a value, with its key if it has one.
func (p *literalParser) item(depth int) (literal, error) {
	first, err := p.value(depth)
	if err != nil {
		return first, err
	}
	keyed := p.take(":")
	if !keyed {
		return first, nil
	}
	v, err := p.value(depth)
	v.key = first.text
	return v, err
}
