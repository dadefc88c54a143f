package staticflows

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/testlab"
)

const plainFile = "# comment\n- bridge: br-int\n  each_port: true\n  flow: in_port={ofport},actions=drop\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(plainFile)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := []entry{{line: 4, bridge: "br-int", text: "in_port={ofport},actions=drop", eachPort: true}}
	for name, content := range map[string]string{
		"plain": plainFile, "CRLF": strings.ReplaceAll(plainFile, "\n", "\r\n"), "BOM": "\ufeff" + plainFile, "UTF-16": string(wide),
		"case and spaces": "---\n- Bridge : ' br-int '  \n  EACH_PORT: Yes\n  Flow: \" in_port={ofport},actions=drop \"",
		"with a version":  "version: 1\nflows:\n- {bridge: br-int, each_port: on,\n   flow: 'in_port={ofport},actions=drop'}\n",
	} {
		got, faults, err := parseFile([]byte(content))
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(entry{})); diff != "" || faults != nil || err != nil {
			t.Errorf("%s: %v, %v\n%s", name, faults, err, diff)
		}
	}
}

func TestUnreadableFileNamesItsCause(t *testing.T) {
	for want, content := range map[string]string{
		"backticks": "```yaml\n" + plainFile + "```\n", "no-break": strings.Replace(plainFile, "each_port: ", "each_port:\u00a0", 1),
		"tabs": strings.ReplaceAll(plainFile, "\n  ", "\n\t"), "quotes": plainFile + "- flow: a: b\n", "empty": "# nothing\n",
	} {
		if _, _, err := parseFile([]byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLongFileKeepsItsLineNumbers(t *testing.T) {
	const count = 20000
	for _, head := range []string{"br-int", "&shared br-int"} {
		var b strings.Builder
		for i := range count {
			name := head
			if i > 0 && head[0] == '&' {
				name = "*shared" // No piece but the first can be read alone.
			}
			fmt.Fprintf(&b, "- bridge: %s\n  flow: reg0=%d,actions=drop\n", name, i)
		}
		entries, faults, err := parseFile([]byte(b.String() + "- bridge: br-int\n"))
		if err != nil || len(entries) != count || len(faults) != 1 || faults[0].line != 2*count+1 {
			t.Fatalf("%d entries, %v, %v", len(entries), faults, err)
		}
		for i, e := range entries {
			if e.line != 2*i+2 || e.bridge != "br-int" || e.text != fmt.Sprintf("reg0=%d,actions=drop", i) {
				t.Fatalf("entry %d is %+v", i, e)
			}
		}
	}
}

func TestLongFileMayEndWithItsVersion(t *testing.T) {
	const count = 10000
	entries, faults, err := parseFile([]byte("flows:\n" + strings.Repeat("- bridge: br-int\n  flow: actions=drop\n", count) + "version: 1\n"))
	if err != nil || len(entries) != count || faults != nil {
		t.Errorf("%d entries, %v, %v", len(entries), faults, err)
	}
}

func TestSlipInAFileTooLongToParseWholeHasItsLine(t *testing.T) {
	const count = 2000
	good := strings.Repeat("- bridge: br-int\n  flow: actions=drop # ["+strings.Repeat(",", 600)+"\n", count)
	if entries, _, err := parseFile([]byte(good)); err != nil || len(entries) != count {
		t.Fatalf("%d entries, %v", len(entries), err)
	}
	_, _, err := parseFile([]byte(good + "- flow: a: b\n"))
	if want := fmt.Sprintf("line %d: not valid YAML", 2*count+1); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func FuzzParseFile(f *testing.F) {
	f.Add([]byte(plainFile))
	f.Add([]byte("a: &a [*a]\nflows: *a\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		testlab.BoundAllocations(t, len(data))
		entries, _, _ := parseFile(data)
		for _, e := range entries {
			_, _ = e.check()
			if e.line < 1 || e.text == "" {
				t.Errorf("entry %+v", e)
			}
		}
	})
}
