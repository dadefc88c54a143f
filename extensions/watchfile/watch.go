// Package watchfile follows a file, or a folder of files, that an operator edits while the agent runs.
//
// A file cut off at the end of a line is often still valid, and acting on it would drop what the rest
// holds. So Watch keeps quiet while a file is being written, and Read refuses such a file.
package watchfile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// debounce gathers the several events of one save.
	debounce = 2 * time.Millisecond
	// recheck is the pace while a change is held back.
	recheck = 25 * time.Millisecond
	// removalGrace covers editors that move a file away before they write its successor.
	removalGrace = 250 * time.Millisecond
	// writerTimeout ends the wait for a close that may never come: truncate(2) has none.
	writerTimeout = 30 * time.Second
	// pollInterval is the safety net for what inotify cannot see, such as writes by another NFS client.
	pollInterval = 2 * time.Second
)

// Watch calls changed once the watch is in place, and then whenever path may have new content: after an
// edit, a rename over it, its removal or return, or a change to a folder or symbolic link on the way to
// it. The path need not exist. For a folder, the files directly in it count, except hidden ones.
//
// Calls come one at a time, from the caller's goroutine, a few milliseconds after the writer has closed
// the file; a removal is announced after a quarter of a second. Watch returns nil when ctx ends.
func Watch(ctx context.Context, path string, changed func()) error {
	return watch(ctx, path, changed, pollInterval, probeWriter)
}

func watch(ctx context.Context, path string, changed func(), poll time.Duration, probe func(string) writerState) error {
	if path == "" {
		return errors.New("there is no path to watch")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	w := &watcher{path: path, probe: probe, events: newNotifier()}
	defer w.events.close()
	defer context.AfterFunc(ctx, w.events.interrupt)()

	w.announced = w.scan()
	changed()
	for pause := poll; ctx.Err() == nil; {
		if w.events.wait(ctx, pause) {
			time.Sleep(debounce)
		}
		announce, held := w.check()
		pause = poll
		if held {
			pause = recheck
		}
		if announce && ctx.Err() == nil {
			changed()
		}
	}
	return nil
}

// stamp tells one version of a file from another.
type stamp struct {
	// target is the file's path without symbolic links.
	target       string
	dev, ino     uint64
	size         int64
	mtime, ctime unix.Timespec
	regular      bool
}

// stampOf finds no folder.
func stampOf(target string) (s stamp, found bool) {
	var st unix.Stat_t
	if unix.Stat(target, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return stamp{}, false
	}
	return stamp{target, st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim, st.Mode&unix.S_IFMT == unix.S_IFREG}, true
}

type watcher struct {
	path   string
	probe  func(string) writerState
	events *notifier
	// announced holds the files as they were at the last call of changed.
	announced    map[string]stamp
	missingSince time.Time
}

// scan renews the watches, and then notes the state of each file, so that no change falls in between.
func (w *watcher) scan() map[string]stamp {
	w.events.begin()
	defer w.events.end()
	files := make(map[string]stamp, len(w.announced))
	note := func(name, target string) {
		if s, found := stampOf(target); found {
			files[name] = s
		}
	}
	root := w.events.follow("/", w.path)
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		note(w.path, root)
		return files
	}
	w.events.add(root, anyName)
	entries, err := os.ReadDir(root)
	if err == nil {
		// An empty folder differs from none.
		files[w.path] = stamp{}
	}
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case strings.HasPrefix(name, "."):
		case entry.Type().IsRegular():
			s, found := w.events.addFile(filepath.Join(root, name))
			if found {
				files[name] = s
			}
		default:
			note(name, w.events.follow(root, name))
		}
	}
	return files
}

// check says whether to announce a change now, and whether one is being held back.
func (w *watcher) check() (announce, held bool) {
	files := w.scan()
	// Reading the events after the scan shows every write that the scan saw a part of.
	if w.events.drain() {
		held = true
	}
	for name := range w.announced {
		if _, ok := files[name]; !ok {
			announce = true
		}
	}
	if !announce {
		w.missingSince = time.Time{}
	} else if w.missingSince.IsZero() {
		w.missingSince = time.Now()
	}
	if announce && time.Since(w.missingSince) < removalGrace {
		return false, true
	}

	var finished []string
	for name, now := range files {
		old, known := w.announced[name]
		write, written := w.events.writes[now.target]
		if known && old == now && !written {
			continue
		}
		state := writerAbsent
		if now.regular {
			state = w.probe(now.target)
		}
		switch {
		case state == writerUnknown && write.open && time.Since(write.at) < writerTimeout:
			// Read could not tell that this file is unfinished, so its neighbours wait too.
			return false, true
		case state == writerPresent:
			held = true
			files[name] = old
			if !known {
				delete(files, name)
			}
		default:
			announce = true
			finished = append(finished, now.target)
		}
	}
	for _, target := range finished {
		delete(w.events.writes, target)
	}
	if !held {
		clear(w.events.writes)
	}
	w.announced = files
	w.missingSince = time.Time{}
	return announce, held
}
