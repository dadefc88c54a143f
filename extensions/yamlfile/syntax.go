package yamlfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// SyntaxError says where a text stops being YAML.
type SyntaxError struct {
	// Line counts from 1.
	Line int
	// Problem ends with a remedy.
	Problem string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Problem) }

var (
	errorLine     = regexp.MustCompile(`^line (\d+): `)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)'`)
	tabIndent     = regexp.MustCompile(`(?m)^ *\t`)
)

// explain takes the line from the library's error, which is only text, or finds it for the errors that have none.
func explain(text string, err error) *SyntaxError {
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	line := 1
	if m := errorLine.FindStringSubmatch(problem); m != nil {
		line, _ = strconv.Atoi(m[1])
		problem = problem[len(m[0]):]
	} else if m := unknownAnchor.FindStringSubmatch(problem); m != nil {
		line = lineAt(text, strings.Index(text, "*"+m[1]))
	} else if strings.Contains(problem, "control characters") {
		line = lineAt(text, strings.IndexFunc(text, func(c rune) bool { return unicode.IsControl(c) && c != '\n' && c != '\t' }))
	}
	return &SyntaxError{Line: line, Problem: fmt.Sprintf("not valid YAML: %.200s; %s", problem, remedy(text))}
}

// remedy looks for the slips that are hard to see.
func remedy(text string) string {
	switch {
	case strings.Contains(text, "\x00"):
		return "the file holds NUL bytes; save it again as plain text, in UTF-8"
	case strings.HasPrefix(text, "```") || strings.Contains(text, "\n```"):
		return "remove the ``` lines, which are Markdown's backticks"
	case tabIndent.MatchString(text):
		return "indent with spaces, not tabs"
	case strings.Contains(text, "\u00a0"):
		line := lineAt(text, strings.Index(text, "\u00a0"))
		return fmt.Sprintf("line %d has a no-break space, as text copied from a web page may; use plain spaces", line)
	}
	return `check the indentation, brackets and quotes from this line on; a value that starts with a brace or holds ": " needs quotes`
}

// lineAt returns 1 for the offset -1.
func lineAt(text string, offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }
