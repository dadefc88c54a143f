package ovnmonitor

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// expectBatch takes a batch, and compares it with a list of "+up", "-down" and "?checked" ports.
func expectBatch(t *testing.T, o *outbox, want string) []report {
	t.Helper()
	synctest.Wait()
	batch := o.take(10, 10)
	var got []string
	for _, r := range batch {
		switch {
		case r.check:
			got = append(got, "?"+r.port)
		case r.active:
			got = append(got, "+"+r.port)
		default:
			got = append(got, "-"+r.port)
		}
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("took %q, want %q", got, want)
	}
	return batch
}

func TestChangesGoBeforeChecksAndStayUntilSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutbox()
		o.put(report{port: "c", check: true})
		o.put(report{port: "a", active: true})
		o.put(report{port: "b"})
		o.put(report{port: "b", check: true})
		o.finish(expectBatch(t, o, "+a -b"))

		batch := expectBatch(t, o, "+a -b")
		o.put(report{port: "a"})
		o.settle(batch[0])
		o.settle(batch[1])
		o.finish(batch)
		o.settle(expectBatch(t, o, "-a")[0])
		o.promote(expectBatch(t, o, "?c")[0])
		o.settle(expectBatch(t, o, "-c")[0])
		if o.len() != 0 || o.anyDue() {
			t.Error("something is still owed")
		}
	})
}

func TestAnOvertakenDownIsSentFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutbox()
		o.put(report{port: "a", own: true})
		o.put(report{port: "a", own: true, active: true})
		for _, want := range []string{"-a", "+a"} {
			batch := expectBatch(t, o, want)
			o.settle(batch[0])
			o.finish(batch)
		}
		expectBatch(t, o, "")
	})
}

func TestAnUnfinishedReportKeepsItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutbox()
		o.put(report{port: "a", own: true})
		o.put(report{port: "a", own: true, active: true})
		o.put(report{port: "b"})
		batch := expectBatch(t, o, "-a -b")
		o.put(report{port: "later"})
		o.settle(batch[0])
		o.finish(batch)
		expectBatch(t, o, "+a -b -later")
	})
}

func TestAPostponedReportLetsOthersPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutbox()
		o.put(report{port: "a"})
		batch := expectBatch(t, o, "-a")
		o.postpone(batch[0])
		o.finish(batch)
		o.put(report{port: "b"})
		o.settle(expectBatch(t, o, "-b")[0])

		time.Sleep(retry.First)
		o.postpone(expectBatch(t, o, "-a")[0])
		time.Sleep(retry.First)
		expectBatch(t, o, "")
		o.put(report{port: "a", active: true})
		if r := expectBatch(t, o, "+a")[0]; r.failures != 0 {
			t.Errorf("a new report starts with %d failures", r.failures)
		}
	})
}
