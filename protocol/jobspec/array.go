package jobspec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/schedv1"
)

var rangeForm = regexp.MustCompile(`^\s*(\d+)\s*(?:-\s*(\d+)\s*(?::\s*(\d+)\s*)?)?$`)

func parseArray(text string) (*schedv1.Array, error) {
	valid := true
	number := func(digits string, otherwise uint32) uint32 {
		if digits == "" {
			return otherwise
		}
		n, err := strconv.ParseUint(digits, 10, 32)
		valid = valid && err == nil
		return uint32(n)
	}
	ranges, limit, capped := strings.Cut(text, "%")
	array := &schedv1.Array{Limit: number(strings.TrimSpace(limit), 0)}
	valid = valid && (!capped || array.Limit > 0)
	for part := range strings.SplitSeq(ranges, ",") {
		m := rangeForm.FindStringSubmatch(part)
		if m == nil {
			valid = false
			break
		}
		first := number(m[1], 0)
		r := &schedv1.IndexRange{First: first, Last: number(m[2], first), Step: number(m[3], 1)}
		valid = valid && r.Step > 0
		array.Ranges = append(array.Ranges, r)
	}
	if !valid {
		return nil, fmt.Errorf("%s is not a set of indices below 2^32 such as 0-99, 1,3,5-9:2 or 0-99%%4", quote(text))
	}
	return array, checkArray(array)
}

func checkArray(a *schedv1.Array) error {
	if a == nil {
		return nil
	}
	if len(a.Ranges) == 0 {
		return errors.New("it has no indices")
	}
	if len(a.Ranges) > maxListed {
		return fmt.Errorf("%d ranges are more than the limit of %d", len(a.Ranges), maxListed)
	}
	ascending := true
	for i, r := range a.Ranges {
		if r.GetFirst() > r.GetLast() {
			return fmt.Errorf("the range %d-%d runs backwards", r.GetFirst(), r.GetLast())
		}
		ascending = ascending && (i == 0 || a.Ranges[i-1].GetLast() < r.GetFirst())
	}
	size := ArraySize(a)
	if size > maxElements {
		return fmt.Errorf("%d elements are more than the limit of %d", size, maxElements)
	}
	if ascending {
		return nil
	}
	indices := make([]uint32, 0, size)
	for _, r := range a.Ranges {
		for i := range rangeSize(r) {
			indices = append(indices, r.GetFirst()+uint32(i)*stride(r))
		}
	}
	slices.Sort(indices)
	for i := 1; i < len(indices); i++ {
		if indices[i] == indices[i-1] {
			return fmt.Errorf("index %d is given twice", indices[i])
		}
	}
	return nil
}

func stride(r *schedv1.IndexRange) uint32 { return max(r.GetStep(), 1) }

func rangeSize(r *schedv1.IndexRange) int { return int((r.GetLast()-r.GetFirst())/stride(r)) + 1 }

// ArraySize counts an array's elements. A job that is no array has one.
func ArraySize(a *schedv1.Array) int {
	if a == nil {
		return 1
	}
	size := 0
	for _, r := range a.Ranges {
		size += rangeSize(r)
	}
	return size
}

// ArrayIndex gives the index of the element at a position below ArraySize.
// Positions count from 0, in the order in which the ranges were written.
func ArrayIndex(a *schedv1.Array, position int) uint32 {
	for _, r := range a.GetRanges() {
		if position < rangeSize(r) {
			return r.GetFirst() + uint32(position)*stride(r)
		}
		position -= rangeSize(r)
	}
	return 0
}

// ArrayPosition is the inverse of ArrayIndex. It reports false for an index
// that the array lacks, and for a job that is no array.
func ArrayPosition(a *schedv1.Array, index uint32) (int, bool) {
	position := 0
	for _, r := range a.GetRanges() {
		if offset := index - r.GetFirst(); index >= r.GetFirst() && index <= r.GetLast() && offset%stride(r) == 0 {
			return position + int(offset/stride(r)), true
		}
		position += rangeSize(r)
	}
	return 0, false
}

// ParseRef reads a job's id, "17", or that of an array's element, "17_3".
func ParseRef(text string) (*schedv1.JobRef, error) {
	job, element, isElement := strings.Cut(strings.TrimSpace(text), "_")
	id, idErr := strconv.ParseUint(job, 10, 64)
	index, indexErr := strconv.ParseUint(element, 10, 32)
	if idErr != nil || id == 0 || isElement && indexErr != nil {
		return nil, fmt.Errorf("%s is not a job id such as 17, or 17_3 for an element of an array", quote(text))
	}
	ref := &schedv1.JobRef{Id: id}
	if isElement {
		ref.ArrayIndex = new(uint32(index))
	}
	return ref, nil
}

// FormatRef is the inverse of ParseRef.
func FormatRef(ref *schedv1.JobRef) string {
	if ref == nil || ref.ArrayIndex == nil {
		return strconv.FormatUint(ref.GetId(), 10)
	}
	return fmt.Sprintf("%d_%d", ref.GetId(), ref.GetArrayIndex())
}
