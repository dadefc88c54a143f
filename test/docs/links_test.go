// Package docs checks the manual.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fenced   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	code     = regexp.MustCompile("`[^`\n]*`")
	link     = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading  = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInURL = regexp.MustCompile(`[^\pL\pN _-]`)
)

// page is what matters of a Markdown file.
type page struct{ links, anchors []string }

// readPage makes anchors as GitHub does.
func readPage(text string) (p page) {
	text = fenced.ReplaceAllString(text, "")
	repeats := map[string]int{}
	for _, m := range heading.FindAllStringSubmatch(text, -1) {
		plain := strings.ReplaceAll(notInURL.ReplaceAllString(strings.ToLower(link.ReplaceAllString(m[1], "")), ""), " ", "-")
		p.anchors = append(p.anchors, strings.TrimSuffix(fmt.Sprint(plain, "-", repeats[plain]), "-0"))
		repeats[plain]++
	}
	for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
		if !strings.Contains(m[1], ":") {
			p.links = append(p.links, m[1])
		}
	}
	return p
}

// faults lists the relative links that lead nowhere, and the pages that the README does not list.
func faults(t *testing.T, tree fs.FS) (found []string) {
	t.Helper()
	pages := map[string]page{}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "testdata"}, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".md" {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		pages[name] = readPage(string(text))
		return err
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	for name, p := range pages {
		if path.Dir(name) != "." && !slices.Contains(pages["README.md"].links, name) {
			found = append(found, name+": README.md has no link to it")
		}
		for _, to := range p.links {
			target := name
			file, anchor, _ := strings.Cut(to, "#")
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(tree, target); err != nil {
				found = append(found, name+": no file for "+to)
			} else if anchor != "" && !slices.Contains(pages[target].anchors, anchor) {
				found = append(found, name+": no heading for "+to)
			}
		}
	}
	slices.Sort(found)
	return found
}

func TestLinks(t *testing.T) {
	for _, fault := range faults(t, os.DirFS("../..")) {
		t.Error(fault)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := faults(t, fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md) [b](docs/a.md#the-hosts-macs) [c](docs/a.md#comment) [d](gone.md) `x[0](y)`")},
		"docs/a.md": {Data: []byte("## The hosts' `MACs`\n```\n# comment\n```\n[up](../README.md) [self](#the-hosts-macs)")},
		"docs/b.md": {},
	})
	want := []string{"README.md: no file for gone.md", "README.md: no heading for docs/a.md#comment", "docs/b.md: README.md has no link to it"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
