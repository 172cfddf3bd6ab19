// Package render words the API's messages for people, and as JSON for scripts.
// No text from the cluster gets through it as control characters.
package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// Line makes text safe to show on one line of a terminal, by spelling out what is not printable.
func Line(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// Lines is Line for text that may keep its line breaks. Tabs become spaces.
func Lines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\t", "    "), "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// page collects text. Every cell and line given to it goes through Line.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	p.WriteString(Line(fmt.Sprintf(format, args...)) + "\n")
}

// table aligns rows in columns, after an indent.
func (p *page) table(indent string, rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, Line(cell), "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.WriteString(indent + strings.TrimRight(line, " \n") + "\n")
	}
}

// section writes a titled table, unless it has no rows. header may be nil.
func (p *page) section(title string, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	if p.Len() > 0 {
		p.line("")
	}
	p.line("%s", title)
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	p.table("  ", rows)
}

// facts writes pairs of a label and a value, without those whose value is empty.
func (p *page) facts(pairs ...string) {
	var rows [][]string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			rows = append(rows, pairs[i:i+2])
		}
	}
	p.table("  ", rows)
}

// Table lists items under a header, a row for each.
func Table[T any](header []string, items []T, row func(T) []string) string {
	var p page
	p.table("", append([][]string{header}, rowsOf(items, row)...))
	return p.String()
}

func rowsOf[T any](items []T, row func(T) []string) [][]string {
	rows := make([][]string, len(items))
	for i, item := range items {
		rows[i] = row(item)
	}
	return rows
}

// Time gives a moment in local time, or nothing if it is unset.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// Duration words a length of time by its two largest units.
func Duration(d time.Duration) string {
	pair := func(large, small time.Duration, largeName, smallName string) string {
		if d%large < small {
			return fmt.Sprint(int64(d/large), largeName)
		}
		return fmt.Sprint(int64(d/large), largeName, int64(d%large/small), smallName)
	}
	switch day := 24 * time.Hour; {
	case d >= day:
		return pair(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return pair(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return pair(time.Minute, time.Second, "m", "s")
	case d >= time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	}
	return max(d, 0).Truncate(time.Millisecond).String()
}

// Count gives "1 node" or "2 nodes".
func Count[N ~int | ~uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func thousandths(n uint32) string { return strconv.FormatFloat(float64(n)/1000, 'f', -1, 64) }

// Few names the first of many.
func Few(names []string) string { return few(names, len(names)) }

// few names the first of many, given how many there are.
func few(names []string, total int) string {
	const most = 4
	names = names[:min(len(names), most)]
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}

func clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

// joinSet joins the parts that are not empty.
func joinSet(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

func unlessZero(n uint32) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}
