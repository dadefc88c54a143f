package watchfile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

// observe watches path with the poll off. The function returned waits for a call at which file held
// want, and fails if it ever held "half".
func observe(t *testing.T, path, file string, probe func(string) writerState) func(want string) {
	ctx, cancel := context.WithCancel(t.Context())
	seen, done := make(chan string, 1000), make(chan error)
	go func() {
		done <- watch(ctx, path, func() {
			data, _ := os.ReadFile(file)
			seen <- string(data)
		}, time.Hour, probe)
	}()
	t.Cleanup(func() { cancel(); must(t, <-done) })
	return func(want string) {
		t.Helper()
		for {
			select {
			case got := <-seen:
				if got == "half" {
					t.Fatal("a half-written file was announced")
				}
				if got == want {
					return
				}
			case <-time.After(10 * time.Second):
				t.Fatalf("no call for %q", want)
			}
		}
	}
}

func TestEachWayOfSaving(t *testing.T) {
	for _, kind := range []string{"file", "folder"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			dir := filepath.Join(root, "conf")
			file := filepath.Join(dir, "a.yaml")
			expect := observe(t, map[string]string{"file": file, "folder": dir}[kind], file, probeWriter)
			expect("")
			put(t, file, "created")
			expect("created")
			put(t, file, "CREATED")
			expect("CREATED")
			put(t, root+"/new", "renamed")
			must(t, os.Rename(root+"/new", file))
			expect("renamed")
			must(t, os.Remove(file))
			expect("")
			put(t, file, "back")
			expect("back")

			// A new folder, laid out as Kubernetes lays out a ConfigMap.
			put(t, root+"/next/..1/a.yaml", "map 1")
			must(t, os.Symlink("..1", root+"/next/..data"))
			must(t, os.Symlink("..data/a.yaml", root+"/next/a.yaml"))
			must(t, os.Rename(dir, root+"/old"))
			must(t, os.Rename(root+"/next", dir))
			expect("map 1")
			put(t, dir+"/..2/a.yaml", "map 2")
			must(t, os.Symlink("..2", dir+"/..tmp"))
			must(t, os.Rename(dir+"/..tmp", dir+"/..data"))
			expect("map 2")
			put(t, dir+"/..2/a.yaml", "behind the link")
			expect("behind the link")
		})
	}
}

// A write through another name reaches only the watch on the file itself, which has to outlast scans and a replacement.
func TestWriteThroughAHardLink(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	expect := observe(t, dir, dir+"/a", probeWriter)
	expect("")
	for _, name := range []string{"first", "second"} {
		other := filepath.Join(elsewhere, name)
		put(t, other, name)
		must(t, os.Link(other, dir+"/.next"))
		must(t, os.Rename(dir+"/.next", dir+"/a"))
		expect(name)
		put(t, dir+"/neighbour", name)
		expect(name)
		put(t, other, name+" edited")
		expect(name + " edited")
	}
}

func TestWaitsForTheWriter(t *testing.T) {
	for name, probe := range map[string]func(string) writerState{
		"with a lease": probeWriter,
		"without":      func(string) writerState { return writerUnknown },
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "a")
			put(t, file, "old")
			probed := make(chan struct{}, 1000)
			expect := observe(t, file, file, func(path string) writerState {
				probed <- struct{}{}
				return probe(path)
			})
			expect("old")
			f, err := os.Create(file)
			must(t, err)
			_, err = f.WriteString("half")
			must(t, err)
			for range 3 {
				select {
				case <-probed:
				case <-time.After(10 * time.Second):
					t.Fatal("the change is not being held back")
				}
			}
			if _, err := Read(file, 100); !errors.Is(err, ErrBusy) {
				t.Errorf("Read during a write: %v", err)
			}
			_, err = f.WriteString(" and whole")
			must(t, err)
			must(t, f.Close())
			expect("half and whole")
		})
	}
}

func TestOpenNeighbourHoldsNothingUp(t *testing.T) {
	dir := t.TempDir()
	expect := observe(t, dir, dir+"/a", probeWriter)
	expect("")
	f, err := os.Create(dir + "/log")
	must(t, err)
	put(t, dir+"/a", "new")
	expect("new")
	must(t, f.Close())
}

func TestRead(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/a", "12345")
	must(t, unix.Mkfifo(dir+"/pipe", 0o600))
	if data, err := Read(dir+"/a", 5); err != nil || string(data) != "12345" {
		t.Errorf("got %q, %v", data, err)
	}
	for name, want := range map[string]string{"a": "limit of 4", "pipe": "not a regular", ".": "not a regular", "b": "no such file"} {
		if _, err := Read(filepath.Join(dir, name), 4); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
