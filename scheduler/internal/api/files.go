package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
)

// Bundles lie in their owner's space, so that jobs share them; logs, checkpoints and outputs in their job's.
const userPrefix, jobPrefix = "user-", "job-"

func userSpace(name string) string { return userPrefix + name }
func jobSpace(id uint64) string    { return jobPrefix + strconv.FormatUint(id, 10) }

// Referenced gives the depot's test of what is still wanted. It is for one pass, on one goroutine.
func Referenced(s *state.State) func(space, digest string) bool {
	bundles := map[[2]string]bool{}
	s.Read(func(v *state.View) {
		for owner, digest := range v.Bundles() {
			bundles[[2]string{userSpace(owner), digest}] = true
		}
	})
	var job uint64
	var results map[string]bool
	return func(space, digest string) (wanted bool) {
		id, err := strconv.ParseUint(strings.TrimPrefix(space, jobPrefix), 10, 64)
		if err != nil {
			return bundles[[2]string{space, digest}]
		}
		s.Read(func(v *state.View) {
			if digest != "" && id != job {
				job, results = id, v.Results(id)
			}
			wanted = !v.Forgotten(id) && (digest == "" || results[digest])
		})
		return wanted
	}
}

func (s *Server) hasBundle(_ http.ResponseWriter, r *http.Request) error {
	return s.has(r, userSpace(callerOf(r.Context()).name))
}

func (s *Server) putBundle(_ http.ResponseWriter, r *http.Request) error {
	return s.put(r, userSpace(callerOf(r.Context()).name))
}

func (s *Server) hasJobBlob(_ http.ResponseWriter, r *http.Request) error {
	job, err := s.jobOf(r)
	if err != nil {
		return err
	}
	return s.has(r, jobSpace(job))
}

func (s *Server) putJobBlob(_ http.ResponseWriter, r *http.Request) error {
	job, err := s.jobOf(r)
	if err != nil {
		return err
	}
	return s.put(r, jobSpace(job))
}

func (s *Server) getJobBlob(w http.ResponseWriter, r *http.Request) error {
	job, err := s.jobOf(r)
	if err != nil {
		return err
	}
	space, digest := jobSpace(job), r.PathValue("digest")
	s.State.Read(func(v *state.View) {
		if owner, err := v.Owner(&schedv1.JobRef{Id: job}); err == nil && v.Bundle(job).GetDigest() == digest {
			space = userSpace(owner)
		}
	})
	file, err := s.Depot.OpenBlob(r.Context(), space, digest)
	if errors.Is(err, fs.ErrNotExist) {
		return notFound("job %d has no file with that digest", job)
	} else if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err := io.Copy(w, file); err != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
	return nil
}

// jobOf authorises by job, and not by digest: its owner, admins, and the nodes that run it now.
func (s *Server) jobOf(r *http.Request) (uint64, error) {
	job, err := strconv.ParseUint(r.PathValue("job"), 10, 64)
	if err != nil {
		return 0, invalid("%q is no job id", r.PathValue("job"))
	}
	who := callerOf(r.Context())
	if who.kind != node {
		return job, s.owns(r.Context(), &schedv1.JobRef{Id: job})
	}
	return read(s, func(v *state.View) (uint64, error) {
		if !v.Runs(who.name, job) {
			return 0, denied("node %s does not run job %d", who.name, job)
		}
		return job, nil
	})
}

func (s *Server) has(r *http.Request, space string) error {
	has, err := s.Depot.HasBlob(r.Context(), space, r.PathValue("digest"))
	if err == nil && !has {
		return notFound("there is no such file")
	}
	return err
}

func (s *Server) put(r *http.Request, space string) error {
	if r.ContentLength < 0 {
		return invalid("an upload needs a Content-Length")
	}
	// Reading the body does not heed the context.
	defer context.AfterFunc(r.Context(), func() { r.Body.Close() })()
	return s.Depot.PutBlob(r.Context(), space, r.PathValue("digest"), r.ContentLength, r.Body)
}

func (s *Server) backup(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-tar")
	if err := s.Backup(r.Context(), w); err != nil {
		s.Log.Error("a backup broke off", "cause", err)
		panic(http.ErrAbortHandler)
	}
	s.Log.Info("a backup was taken", "by", callerOf(r.Context()).name)
	return nil
}

func (s *Server) version(w http.ResponseWriter, _ *http.Request) error {
	index, _ := read(s, func(v *state.View) (uint64, error) { return v.Version().GetIndex(), nil })
	_, err := fmt.Fprintln(w, index)
	return err
}
