package replay

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// PlotPackings draws, as SVG, the cards that each policy left idle though jobs had asked for them.
func PlotPackings(w io.Writer, packings []*Packing) error {
	c := chart{title: "Cards that are idle though jobs ask for them", x: "demand arrived, % of the cards", y: "% of the cards"}
	for _, p := range packings {
		l := line{name: p.Policy}
		for arrived, allocation := range p.Allocation {
			l.points = append(l.points, point{float64(arrived), max(float64(min(arrived, 100))-allocation, 0)})
		}
		c.lines = append(c.lines, l)
	}
	return draw(w, c)
}

// PlotQueueings draws, as SVG, the waits under each policy, and the use of the cards over time.
func PlotQueueings(w io.Writer, queueings []*Queueing) error {
	const periods = 120
	waits := chart{title: "Waits", x: "percentile of the jobs", y: "hours"}
	use := chart{title: "Utilisation", x: "days since the first submission", y: "% of the cards"}
	for _, q := range queueings {
		sorted, waited, used := sortedWaits(q.accepted()), line{name: q.Policy}, line{name: q.Policy}
		for percent := range 101 {
			waited.points = append(waited.points, point{float64(percent), percentile(sorted, percent) / 3600})
		}
		for at, held := range q.utilisation(periods) {
			used.points = append(used.points, point{q.last.Sub(q.first).Hours() / 24 * (float64(at) + 0.5) / periods, held})
		}
		waits.lines, use.lines = append(waits.lines, waited), append(use.lines, used)
	}
	return draw(w, waits, use)
}

type (
	point struct{ x, y float64 }
	line  struct {
		name   string
		points []point
	}
	chart struct {
		title, x, y string
		lines       []line
	}
)

// A chart's size, and the edges of its axes.
const (
	chartWidth, chartHeight = 760, 360
	left, right             = 70, 640
	top, bottom             = 40, 305
)

// Okabe and Ito's, which the colour-blind can tell apart.
var colours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"}

func draw(w io.Writer, charts ...chart) error {
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", chartWidth, chartHeight*len(charts))
	b.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for i, c := range charts {
		fmt.Fprintf(&b, `<g transform="translate(0 %d)">`+"\n", i*chartHeight)
		c.draw(&b)
		b.WriteString("</g>\n")
	}
	_, err := io.WriteString(w, b.String()+"</svg>\n")
	return err
}

// axis gives a round step, and how many of them reach the value.
func axis(most float64) (step, steps float64) {
	most = max(most*(1-1e-9), 1e-6)
	step = math.Pow(10, math.Floor(math.Log10(most))-1)
	for _, factor := range []float64{2, 2.5, 2, 2} {
		if most/step > 7 {
			step *= factor
		}
	}
	return step, math.Ceil(most / step)
}

func (c chart) draw(b *strings.Builder) {
	text := func(x, y float64, anchor, colour, words string) {
		fmt.Fprintf(b, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, html.EscapeString(words))
	}
	var most point
	for _, l := range c.lines {
		for _, p := range l.points {
			most = point{max(most.x, p.x), max(most.y, p.y)}
		}
	}
	xStep, xSteps := axis(most.x)
	yStep, ySteps := axis(most.y)
	for i := 0.0; i <= xSteps; i++ {
		text(left+(right-left)*i/xSteps, bottom+18, "middle", "black", fmt.Sprintf("%.5g", i*xStep))
	}
	for i := 0.0; i <= ySteps; i++ {
		y := bottom - (bottom-top)*i/ySteps
		fmt.Fprintf(b, `<path d="M%d %.1fH%d" stroke="#ddd"/>`+"\n", left, y, right)
		text(left-8, y+4, "end", "black", fmt.Sprintf("%.5g", i*yStep))
	}
	text(left, top-16, "start", "black", c.title+", in "+c.y)
	text((left+right)/2, bottom+40, "middle", "black", c.x)
	for i, l := range c.lines {
		colour := colours[i%len(colours)]
		fmt.Fprintf(b, `<polyline fill="none" stroke="%s" stroke-width="1.5" points="`, colour)
		for _, p := range l.points {
			fmt.Fprintf(b, "%.1f,%.1f ", left+(right-left)*p.x/(xStep*xSteps), bottom-(bottom-top)*p.y/(yStep*ySteps))
		}
		b.WriteString(`"/>` + "\n")
		text(right+16, float64(top+4+20*i), "start", colour, l.name)
	}
}
