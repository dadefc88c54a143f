package yamlfile_test

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/l2agent/l2agent/extensions/yamlfile"
)

func utf16(t *testing.T, order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestTextAsEditorsSaveIt(t *testing.T) {
	const plain = "a: café\nb: 2\n"
	for name, data := range map[string]string{
		"plain": plain, "CRLF": "a: café\r\nb: 2\r\n", "CR": "a: café\rb: 2\r", "joined": "\ufeffa: café\n\ufeffb: 2\n",
		"UTF-16LE": utf16(t, unicode.LittleEndian, unicode.UseBOM, plain), "UTF-16BE": utf16(t, unicode.BigEndian, unicode.UseBOM, plain),
	} {
		if got := yamlfile.Text([]byte(data)); got != plain {
			t.Errorf("%s: got %q", name, got)
		}
	}
	if got := yamlfile.Text([]byte("\ufeff# caf\xe9\n")); got != "# caf\ufffd\n" {
		t.Errorf("a legacy code page: got %q", got)
	}
}

func TestSyntaxErrorsHaveALineAndARemedy(t *testing.T) {
	for _, c := range []struct {
		text   string
		line   int
		remedy string
	}{
		{"a:\n\t- b\n", 2, "not tabs"},
		{"a: 1\nb: c: d\n", 2, "needs quotes"},
		{"a: 1\n\nb: *x\n", 3, "unknown anchor"},
		{"a: 1\nb: \x01\n", 2, "control characters"},
		{"```\na: 1\n", 1, "backticks"},
		{utf16(t, unicode.LittleEndian, unicode.IgnoreBOM, "a: 1\n"), 1, "in UTF-8"},
		{strings.Repeat("[", 20_000), 1, "max depth of 10000"},
	} {
		_, err := new(yamlfile.Parser).Parse(yamlfile.Text([]byte(c.text)))
		if syntax, ok := errors.AsType[*yamlfile.SyntaxError](err); !ok || syntax.Line != c.line || !strings.Contains(syntax.Problem, c.remedy) {
			t.Errorf("%.40q: got %v, want line %d and %q", c.text, err, c.line, c.remedy)
		}
	}
}

func TestTextsOfOneParserShareTheLimit(t *testing.T) {
	half := "# [" + strings.Repeat(",", yamlfile.MaxItems/2-1)
	var parser yamlfile.Parser
	for _, want := range []error{nil, nil, yamlfile.ErrTooLarge} {
		if _, err := parser.Parse(half); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestCommasOutsideBracketsAreText(t *testing.T) {
	roots, err := new(yamlfile.Parser).Parse("a" + strings.Repeat(",", 2*yamlfile.MaxItems))
	if err != nil || len(roots) != 1 || len(roots[0].Content) != 0 {
		t.Errorf("got %d documents and %v, want one value", len(roots), err)
	}
}
