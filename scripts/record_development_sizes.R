# Record pmsampsize's sizes for tests/simulation/test_refits.py. Run it from the project's root.
# Log-odds that are normal with mean -1.6 and deviation 0.9 have this mean risk and Cox-Snell R2.
over <- function(f) integrate(function(x) f(plogis(x)) * dnorm(x, -1.6, 0.9), -12, 9)$value
entropy <- function(p) -p * log(p) - (1 - p) * log(1 - p)
prevalence <- over(identity)
r2 <- 1 - exp(-2 * (entropy(prevalence) - over(entropy)))

found <- pmsampsize::pmsampsize("b", csrsquared = r2, parameters = 20, prevalence = prevalence)
sizes <- found$results_table[, "Samp_size"]
content <- list(
  version = as.character(packageVersion("pmsampsize")),
  mean = -1.6, deviation = 0.9, parameters = 20, prevalence = prevalence, r2 = r2,
  for_shrinkage_of_0.9 = sizes[[1]], for_mean_risk_within_0.05 = sizes[[3]]
)
jsonlite::write_json(
  content, "tests/references/development-sizes.json", auto_unbox = TRUE, digits = 6, pretty = TRUE
)
